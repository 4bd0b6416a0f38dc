"""Lines of CSV and TSV, split into their fields."""

import csv
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from qe_ray.errors import UserError
from qe_ray.tables.locations import Location
from qe_ray.tables.quoting import from_tsv_field
from qe_ray.tables.readers.lines import MAX_LINE_CHARACTERS
from qe_ray.tables.readers.reading import BadLines

_MOST_LINES_IN_A_TSV_FIELD = 200

SplitRow = tuple[int, int, list[str]]  # its first line, its last line, and its fields


class Dialect(NamedTuple):
    """How the fields of a line are told apart."""

    delimiter: str
    quoted: bool
    spaced: bool = False  # a space follows each delimiter, as people type it


TSV = Dialect("\t", quoted=False)
QUOTED_TSV = Dialect("\t", quoted=True)
CSV = Dialect(",", quoted=True)


def split_line(line: str, dialect: Dialect) -> list[str] | None:
    """None if the line is not a whole row in this dialect."""
    if not dialect.quoted:
        return line.removesuffix("\n").removesuffix("\r").split(dialect.delimiter)
    try:
        return next(_csv_reader([line], dialect))
    except csv.Error:
        return None


def csv_rows(
    file: Location, lines: Iterable[str], first: int, dialect: Dialect, bad_lines: BadLines
) -> Iterator[SplitRow]:
    """`first` is the number of the first of the lines."""
    reader = _csv_reader(lines, dialect)
    start = first
    while True:
        try:
            for fields in reader:
                following = first + reader.line_num
                yield start, following - 1, fields
                start = following
            return
        except csv.Error as error:
            problem = f"{file}, line {start}: the quoting is broken ({str(error).partition(' - ')[0]})."
            way_out = "Put a field that holds a quote or a line break in quotes, and double each quote inside it."
            if first + reader.line_num > start + 1:  # an open quote has swallowed lines, so the rows are in doubt
                raise UserError(f"{problem} {way_out}") from error
            bad_lines.reject(file, start, problem, way_out)
            start += 1


def tsv_rows(lines: Iterable[str], first: int, width: int) -> Iterator[SplitRow]:
    """A quote is an ordinary character, except where only quoting, as pandas does it, explains the line."""
    remaining = iter(lines)
    ahead: deque[str] = deque()  # lines that were looked at, but are not yet part of a row
    number = first
    while line := ahead.popleft() if ahead else next(remaining, ""):
        fields = line.removesuffix("\n").removesuffix("\r").split("\t")
        last = number
        if '"' in line and (line[0] == '"' or '\t"' in line):
            if quoted_row := _row_with_quoted_breaks(line, fields, ahead, remaining, width):
                fields, further_lines = quoted_row
                last += further_lines
            elif '""' in line:
                fields = list(map(from_tsv_field, fields))
        yield number, last, fields
        number = last + 1


def _row_with_quoted_breaks(
    line: str, fields: list[str], ahead: deque[str], remaining: Iterator[str], width: int
) -> tuple[list[str], int] | None:
    """The fields, and how many lines they took from `ahead`, if quotes around a tab or line break mend ragged lines."""
    if not any(field.startswith('"') and field.count('"') % 2 for field in fields):
        return None
    is_ragged = len(fields) != width

    def lines() -> Iterator[str]:
        nonlocal is_ragged
        yield line
        for index in range(_MOST_LINES_IN_A_TSV_FIELD):
            if index == len(ahead):
                ahead.append(next(remaining, ""))
            is_whole_row = ahead[index].count("\t") == width - 1
            is_ragged = is_ragged or (not is_whole_row and bool(ahead[index].strip()))
            yield ahead[index]
            if not ahead[index] or (is_whole_row and '"' not in ahead[index]):
                return

    reader = _csv_reader(lines(), TSV)
    try:
        quoted_fields = next(reader)
    except csv.Error:
        return None
    if len(quoted_fields) != width or not is_ragged:
        return None
    for _ in range(reader.line_num - 1):
        ahead.popleft()
    return quoted_fields, reader.line_num - 1


def _csv_reader(lines: Iterable[str], dialect: Dialect) -> Any:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS))
    return csv.reader(lines, delimiter=dialect.delimiter, skipinitialspace=dialect.spaced, strict=True)
