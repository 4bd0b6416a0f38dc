"""Compressed files, known by the end of their names."""

import bz2
import gzip
import lzma
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, Any

from qe_ray.errors import UserError

DAMAGE_ERRORS = (OSError, EOFError, zlib.error, lzma.LZMAError)


def _open_gzip(file: IO[bytes], mode: str) -> Any:
    # No name and no time in the header, so that equal rows give equal bytes. Level 6 is the gzip command's.
    return gzip.GzipFile("", mode, compresslevel=6, fileobj=file, mtime=0)


@contextmanager
def _open_zstandard(file: IO[bytes], mode: Any) -> Iterator[Any]:
    try:
        from compression import zstd
    except ImportError as error:
        raise UserError("This Python was built without libzstd. Convert .zst files with the zstd command.") from error
    # With a checksum, as that command writes it. Without one, a damaged file can be read as other text.
    options: dict[int, int] = {zstd.CompressionParameter.checksum_flag: 1} if mode == "wb" else {}
    try:
        with zstd.open(file, mode, options=options) as stream:
            yield stream
    except zstd.ZstdError as error:
        raise OSError(error) from error


COMPRESSORS: dict[str, Callable[[IO[bytes], str], Any]] = {
    ".gz": _open_gzip,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": _open_zstandard,
}
