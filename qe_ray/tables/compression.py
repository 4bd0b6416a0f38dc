"""Compressed files, known by the end of their names."""

from __future__ import annotations

import bz2
import gzip
import lzma
import zlib
from collections.abc import Callable
from typing import IO, Any

import pyarrow as pa

DAMAGE_ERRORS = (OSError, EOFError, zlib.error, lzma.LZMAError)


def _open_gzip(file: IO[bytes], mode: str) -> Any:
    # No name and no time in the header, so that equal rows give equal bytes. Level 6 is the gzip command's.
    return gzip.GzipFile("", mode, compresslevel=6, fileobj=file, mtime=0)


def _open_zstandard(file: IO[bytes], mode: str) -> Any:
    stream = pa.CompressedInputStream if mode == "rb" else pa.CompressedOutputStream
    return stream(_LeftOpen(file), "zstd")


class _LeftOpen:
    """A file that stays open when Arrow closes the stream on top of it, as it does under the other compressors."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)

    def close(self) -> None:
        pass


COMPRESSORS: dict[str, Callable[[IO[bytes], str], Any]] = {
    ".gz": _open_gzip,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": _open_zstandard,
}
