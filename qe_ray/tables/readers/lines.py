"""Text files, line by line."""

import codecs
import io
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from qe_ray.errors import UserError
from qe_ray.tables.locations import Location
from qe_ray.tables.readers.reading import BadLines

MAX_LINE_CHARACTERS = 32_000_000  # leaves room for a line of JSON that embeds its audio
_NAME_THE_ENCODING = "Save the file as UTF-8, or name its encoding with --encoding, such as utf-16 or cp1252."


@contextmanager
def open_text(file: Location, encoding: str | None) -> Iterator[io.TextIOWrapper]:
    """Lines end at a line feed only. A byte that cannot be decoded becomes half a character: see `undecoded`."""
    codec = _codec(encoding)
    with file.open() as binary:
        try:
            yield io.TextIOWrapper(binary, "utf-8-sig" if codec == "utf-8" else codec, "surrogateescape", "\n")
        except UnicodeError as error:  # UTF-16 cannot go on after a bad byte
            reason = getattr(error, "reason", error)
            raise UserError(f"{file} is not {codec.upper()} text ({reason}). {_NAME_THE_ENCODING}") from error


def read_lines(file: Location, encoding: str | None, bad_lines: BadLines | None = None) -> Iterator[str]:
    """Each line, with its line feed. One that is skipped comes too, but its number is in `bad_lines.of(file)`."""
    if bad_lines is None:
        bad_lines = BadLines()
    with open_text(file, encoding) as text:
        next_line = partial(text.readline, MAX_LINE_CHARACTERS)
        for number, line in enumerate(iter(next_line, ""), 1):
            if number == 1 and "\0" in line:
                raise UserError(
                    f"{file}, line 1: this is not {_codec(encoding).upper()} text (it holds NUL bytes, as UTF-16, "
                    f"compressed and binary files do). Decompress it if it is compressed. {_NAME_THE_ENCODING}"
                )
            if len(line) == MAX_LINE_CHARACTERS:
                problem = f"{file}, line {number} has over {MAX_LINE_CHARACTERS:,} characters."
                bad_lines.reject(file, number, problem, "Give each row a line of its own, ended by a line feed.")
                while line and not line.endswith("\n"):
                    line = next_line()
                line = "\n"
            elif not line.isascii():
                try:
                    line.encode()
                except UnicodeEncodeError as error:
                    bad_lines.reject(file, number, *undecoded(file, number, line[error.start], encoding))
            yield line


def undecoded(file: Location, number: int, stand_in: str, encoding: str | None) -> tuple[str, str]:
    """The problem and the way out, for the character that stands in for a byte."""
    byte = ord(stand_in) & 0xFF
    return f"{file}, line {number}: this is not {_codec(encoding).upper()} text (byte {byte:#x}).", _NAME_THE_ENCODING


def _codec(encoding: str | None) -> str:
    try:
        "".encode(encoding or "utf-8")  # refuses codecs that are not for text, such as base64
        return codecs.lookup(encoding or "utf-8").name
    except LookupError as error:
        raise UserError(f"The encoding {encoding!r} is unknown. Try utf-16, cp1252 or gb18030.") from error
