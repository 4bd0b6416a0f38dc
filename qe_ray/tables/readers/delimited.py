"""CSV and TSV. The header and the delimiter are where the known column names stand."""

from __future__ import annotations

import csv
from array import array
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from qe_ray.console import say
from qe_ray.errors import UserError
from qe_ray.tables.columns import TEXT
from qe_ray.tables.locations import Location
from qe_ray.tables.readers.lines import read_lines
from qe_ray.tables.readers.pieces import Origin, Piece, Select, in_pieces

_HEADER_WITHIN = 30  # lines
_FIELD_LIMIT = 1 << 26
_QUOTED_AS_CSV = r'^"[^"]*(""[^"]*)+"$'

Row = tuple[int, list[str]]  # the line it starts on, and its fields


class Dialect(NamedTuple):
    delimiter: str
    quoted: bool


# In TSV a quote is an ordinary character, unless even the header is quoted.
_DIALECTS = (Dialect("\t", False), Dialect(",", True), Dialect(";", True), Dialect("\t", True), Dialect("|", True))


def read_delimited(
    file: Location, encoding: str | None, knows: Callable[[str], bool], select: Select
) -> Iterator[Piece]:
    csv.field_size_limit(max(csv.field_size_limit(), _FIELD_LIMIT))
    lines = read_lines(file, encoding)
    top = list(islice(lines, _HEADER_WITHIN))
    if len(top) == 1 and "\r" in top[0].rstrip():
        raise UserError(f"{file}: its lines end in a lone CR (classic Mac). Save it with LF or CRLF.")
    at, dialect, header = _find_header(file, top, knows)
    width = max((index + 1 for index, name in enumerate(header) if name.strip()), default=0)
    names: list[str] = []
    for index, name in enumerate(header[:width], 1):
        name = name if name.strip() else f"column_{index}"
        names.append(name + " " * sum(other.rstrip() == name.rstrip() for other in names))  # told apart later
    chosen = select(names)
    rows = _rows(file, chain(top[at + 1 :], lines), at + 2, dialect)
    watch_quotes = not dialect.quoted
    for piece in in_pieces(_checked(file, rows, header, width, dialect)):
        columns = list(zip(*(fields for _, fields in piece), strict=True)) or [()] * width
        data = pa.table({name: pa.array(columns[names.index(name)], TEXT) for name in chosen})
        origin = Origin(str(file), "line", array("I", (line for line, _ in piece)))
        if watch_quotes and (row := _row_quoted_as_csv(data)) is not None:
            watch_quotes = False
            say(
                f"{origin(row)} has a text quoted as in CSV, but in TSV quotes are part of the text. "
                "If pandas or a spreadsheet added them, save the table as CSV or Parquet"
            )
        yield Piece(data, names, origin, decimal_comma=dialect.delimiter == ";")


def _row_quoted_as_csv(data: pa.Table) -> int | None:
    firsts = (pc.index(pc.match_substring_regex(column, _QUOTED_AS_CSV), True).as_py() for column in data.columns)
    return next((row for row in firsts if row >= 0), None)


def _find_header(file: Location, top: list[str], knows: Callable[[str], bool]) -> tuple[int, Dialect, list[str]]:
    candidates = []
    for at, line in enumerate(top):
        for dialect in _DIALECTS if line.strip() else ():
            try:
                candidates.append((at, dialect, next(_rows(file, [line], 1, dialect))[1]))
            except UserError:
                continue  # not a whole row in this dialect
    if not candidates:
        raise UserError(f"{file} is empty. It needs a header and rows.")
    best = max(candidates, key=lambda candidate: len({name for name in candidate[2] if knows(name)}))
    if any(map(knows, best[2])):
        return best
    return max((c for c in candidates if c[0] == candidates[0][0]), key=lambda candidate: len(candidate[2]))


def _rows(file: Location, lines: Iterable[str], first: int, dialect: Dialect) -> Iterator[Row]:
    if not dialect.quoted:
        for number, line in enumerate(lines, first):
            yield number, line.removesuffix("\n").removesuffix("\r").split(dialect.delimiter)
        return
    reader, number = csv.reader(lines, delimiter=dialect.delimiter, strict=True), first
    try:
        for fields in reader:
            yield number, fields
            number = first + reader.line_num
    except csv.Error as error:
        raise UserError(
            f"{file}, line {number}: the quoting is broken ({str(error).partition(' - ')[0]}). Put a field "
            "that holds a quote or a line break in quotes, and double each quote inside it."
        ) from error


def _checked(file: Location, rows: Iterable[Row], header: list[str], width: int, dialect: Dialect) -> Iterator[Row]:
    """Leaves out empty rows and repeats of the header, and refuses a row that would shift its columns."""
    for number, fields in rows:
        if not any(map(str.strip, fields)) or fields == header:
            continue
        if len(fields) != width:
            if not width <= len(fields) <= len(header) or any(fields[width:]):
                cause = (
                    f"Put text that holds {dialect.delimiter!r} or a line break in quotes."
                    if dialect.quoted
                    else "TSV cannot hold a tab or a line break in a text: remove it, or use CSV or JSONL."
                )
                raise UserError(f"{file}, line {number} has {len(fields)} fields, but the header has {width}. {cause}")
            fields = fields[:width]
        yield number, fields
