"""JSON: one object a line, an array of objects, or the file of `comet-score --to_json`."""

import json
import re
from collections.abc import Iterator
from typing import IO, Any

from qe_ray.errors import UserError
from qe_ray.tables.locations import Location
from qe_ray.tables.readers.lines import MAX_LINE_CHARACTERS, open_text, read_lines, undecoded
from qe_ray.tables.readers.pieces import Piece, Row
from qe_ray.tables.readers.reading import Reading
from qe_ray.tables.readers.records import TOO_DEEP, Record, record_pieces

_DECODER = json.JSONDecoder(strict=False)
_BY_SYSTEM = re.compile(r'\s*\{\s*"(?:[^"\\]|\\.)*"\s*:\s*\[\s*\{[^{}]*?"(?:src|mt|COMET)"\s*:')
_NEXT_CHARACTER = re.compile(r"\s*(\S?)")
_BLOCK_CHARACTERS = 1 << 20


def read_json(file: Location, reading: Reading) -> Iterator[Piece]:
    with open_text(file, reading.options.encoding) as text:
        start = text.read(1 << 16)
    if start.lstrip().startswith("[") or _BY_SYSTEM.match(start):
        return record_pieces(file, "object", _document_rows(file, reading), reading)
    return record_pieces(file, "line", _line_rows(file, reading), reading)


def _line_rows(file: Location, reading: Reading) -> Iterator[Row[Record]]:
    skipped = reading.bad_lines.of(file)
    for number, line in enumerate(read_lines(file, reading.options.encoding, reading.bad_lines), 1):
        content = line.strip("\ufeff \t\r\n")  # files joined by `cat` keep their marks
        if not content or number in skipped:
            continue
        try:
            record, end = _DECODER.raw_decode(content)
            if end < len(content):
                raise ValueError("more follows on the same line")
            if not isinstance(record, dict):
                raise ValueError(f"it holds a {type(record).__name__}")
        except (ValueError, RecursionError) as error:
            way_out = "Write one object a line, or one array of objects."
            if content == "{":
                raise UserError(
                    f"{file}, line {number} starts an object of several lines, so the file is not a table. "
                    f"{way_out} To leave it out of a folder of tables, give a quoted glob such as 'FOLDER/*.jsonl'."
                ) from error
            problem = f"{file}, line {number} is not a JSON object ({_reason(error)})."
            reading.bad_lines.reject(file, number, problem, way_out)
            continue
        if _without_audio(record, reading):
            yield number, record, len(content)


def _document_rows(file: Location, reading: Reading) -> Iterator[Row[Record]]:
    encoding = reading.options.encoding
    with open_text(file, encoding) as text:
        document = _Document(file, text, encoding)
        count = 0
        while character := document.next_character():  # files joined by `cat` hold several documents
            rows = document.objects() if character == "[" else _rows_by_system(document)
            for record, size in rows:
                count += 1
                if _without_audio(record, reading):
                    yield count, record, size


def _rows_by_system(document: _Document) -> Iterator[tuple[dict[str, Any], int]]:
    """As for plain text, a segment's position is its doc_id."""
    for _ in document.members("{", "}"):
        system, _ = document.value(str, "the name of a system")
        document.take(":")
        for position, (record, size) in enumerate(document.objects(), 1):
            yield {"doc_id": position, "tgt_system": system} | record, size


def _without_audio(record: dict[str, Any], reading: Reading) -> dict[str, Any]:
    if "audio" in record and not isinstance(record["audio"], str) and not reading.wants_audio:
        del record["audio"]
    return record


def _reason(error: Exception) -> object:
    return TOO_DEEP if isinstance(error, RecursionError) else getattr(error, "msg", error)


class _Document:
    """Steps through the outer brackets of a JSON document, so that only one row at a time is decoded and held."""

    def __init__(self, file: Location, text: IO[str], encoding: str | None) -> None:
        self._file, self._text, self._encoding = file, text, encoding
        self._buffer = ""
        self._position = 0
        self._lines_before = 0  # those that have left the buffer

    def objects(self) -> Iterator[tuple[dict[str, Any], int]]:
        """The objects of an array, each with its size in characters."""
        for _ in self.members("[", "]"):
            yield self.value(dict, "an object for each row")

    def members(self, opening: str, closing: str) -> Iterator[None]:
        """Stops before each member of an array or an object, for the caller to read it."""
        self.take(opening)
        if self.next_character() == closing:
            self.take(closing)
            return
        yield
        while self.take("," + closing) == ",":
            yield

    def next_character(self) -> str:
        """The next character that is not a space; empty at the end of the file."""
        while True:
            match = _NEXT_CHARACTER.match(self._buffer, self._position)
            assert match
            self._position = match.start(1)
            if match[1] or not self._read_more():
                return match[1]

    def take(self, characters: str) -> str:
        character = self.next_character()
        if not character or character not in characters:
            raise self._broken(f"expected {' or '.join(characters)}", self._position)
        self._position += 1
        return character

    def value(self, kind: type, expected: str) -> tuple[Any, int]:
        self.next_character()
        while True:
            try:
                value, end = _DECODER.raw_decode(self._buffer, self._position)
                break
            except (ValueError, RecursionError) as error:
                # The value may only be cut off by the end of the buffer.
                offset = getattr(error, "pos", self._position) - self._position
                if len(self._buffer) > MAX_LINE_CHARACTERS or not self._read_more():
                    raise self._broken(_reason(error), self._position + offset) from error
        if not isinstance(value, kind):
            raise self._broken(f"expected {expected}, not a {type(value).__name__}", self._position)
        size, self._position = end - self._position, end
        return value, size

    def _read_more(self) -> bool:
        self._lines_before += self._buffer.count("\n", 0, self._position)
        rest = self._buffer[self._position :]
        more = self._text.read(max(_BLOCK_CHARACTERS, len(rest)))
        self._buffer, self._position = rest + more, 0
        try:
            more.encode()
        except UnicodeEncodeError as error:
            line = self._line(len(rest) + error.start)
            raise UserError(" ".join(undecoded(self._file, line, more[error.start], self._encoding))) from error
        return bool(more)

    def _line(self, position: int) -> int:
        return self._lines_before + self._buffer.count("\n", 0, position) + 1

    def _broken(self, reason: object, position: int) -> UserError:
        return UserError(
            f"{self._file}, line {self._line(position)}: the JSON is broken or is not a table ({reason}). "
            "Write one object a line, or one array of objects."
        )
