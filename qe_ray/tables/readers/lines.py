"""Text files, line by line."""

from __future__ import annotations

import codecs
import io
from collections.abc import Iterator

from qe_ray.errors import UserError
from qe_ray.tables.locations import Location


def read_lines(file: Location, encoding: str | None) -> Iterator[str]:
    """Lines end at a line feed only, which they keep."""
    try:
        codec = codecs.lookup(encoding or "utf-8").name
    except LookupError as error:
        raise UserError(f"The encoding {encoding!r} is unknown. Try utf-16, cp1252 or gb18030.") from error
    count = 0
    with file.open() as binary:
        try:
            text = io.TextIOWrapper(binary, "utf-8-sig" if codec == "utf-8" else codec, newline="\n")
            for line in text:
                count += 1
                if "\0" in line and count == 1:
                    raise UnicodeError("it holds NUL bytes, as UTF-16 and binary files do")
                yield line
        except UnicodeError as error:
            undecoded = error.object[: error.start] if isinstance(error, UnicodeDecodeError) else None
            number = max(count, 1) if undecoded is None else count + 1 + undecoded.count(b"\n")
            raise UserError(
                f"{file}, line {number}: this is not {codec.upper()} text ({getattr(error, 'reason', error)}). "
                "Save the file as UTF-8, or name its encoding with --encoding, such as utf-16 or cp1252."
            ) from error
