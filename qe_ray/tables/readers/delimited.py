"""CSV and TSV. The header and the delimiter are where the known column names stand."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain

from qe_ray.errors import UserError
from qe_ray.formatting import counted
from qe_ray.tables.locations import Location
from qe_ray.tables.quoting import from_csv_cell
from qe_ray.tables.readers import grid, mqm
from qe_ray.tables.readers.grid import Candidate
from qe_ray.tables.readers.lines import read_lines
from qe_ray.tables.readers.nbest import is_nbest_line
from qe_ray.tables.readers.pieces import PIECE_BYTES, Piece, Row
from qe_ray.tables.readers.reading import BadLines, Reading
from qe_ray.tables.readers.splitting import CSV, QUOTED_TSV, TSV, Dialect, SplitRow, csv_rows, split_line, tsv_rows
from qe_ray.tables.renaming import Renamer, name_by_position

# In TSV a quote is an ordinary character, unless even the header is quoted.
_DIALECTS = (TSV, CSV, Dialect(";", quoted=True), QUOTED_TSV, Dialect("|", quoted=True))
# Where several fit, the character that is rarer in text is more likely the delimiter.
_HEADERLESS_DIALECTS = (TSV, Dialect("|", quoted=True), Dialect(";", quoted=True), CSV)
_EVERY_FIELD_QUOTED = re.compile(r'("[^\t]*"\t)+"[^\t]*"\s*')


def read_delimited(file: Location, reading: Reading) -> Iterator[Piece]:
    lines = read_lines(file, reading.options.encoding, reading.bad_lines)
    top = _top_lines(file, lines)
    header = _no_header(file, top, reading.renamer) or _header(file, top, reading)
    names, dialect = grid.column_names(header.cells), header.dialect
    below = chain(top[header.number :], lines)
    if dialect.quoted:
        split = csv_rows(file, below, header.number + 1, dialect, reading.bad_lines)
    else:
        split = tsv_rows(below, header.number + 1, len(header.cells))
    if dialect == CSV and header.number == 1 and _may_be_ours(top[0], names):
        split = _unguarded(split)
    rows = _checked(file, split, header, len(names), reading.bad_lines)
    if mqm.has_ratings(names):
        yield from mqm.read_ratings(file, names, rows, reading)
        return
    for piece in grid.grid_pieces(str(file), "line", names, rows, reading, may_lack_header=header.number > 0):
        yield replace(piece, decimal_comma=dialect.delimiter == ";")


def _top_lines(file: Location, lines: Iterator[str]) -> list[str]:
    top = []
    for line in lines:
        top.append(line)
        if len(top) == grid.HEADER_WITHIN or sum(map(len, top)) > PIECE_BYTES:
            break
    if not any(map(str.strip, top)):
        raise UserError(f"{file} is empty. It needs a header and rows.")
    if len(top) == 1 and "\r" in top[0].rstrip():
        raise UserError(f"{file}: its lines end in a lone CR (classic Mac). Save it with LF or CRLF.")
    if is_nbest_line(top[0]):
        raise UserError(f"{file} is an n-best list. Give it to `score` or `mbr` with its sources: -s SOURCES -t LIST.")
    return top


def _header(file: Location, top: list[str], reading: Reading) -> Candidate:
    candidates = [
        Candidate(number, cells, dialect)
        for number, line in enumerate(top, 1)
        for dialect in _DIALECTS
        if line.strip() and (cells := split_line(line, dialect))
    ]
    header = grid.find_header(candidates, reading.renamer)
    if header.number in reading.bad_lines.of(file):
        raise UserError(
            f"{file}, line {header.number}: the header cannot be decoded. Name the encoding with --encoding."
        )
    if len(header.cells) == 1 and not grid.known_names(header.cells, reading.renamer):
        _refuse_single_column(file, header, reading.renamer)
    if header.dialect.quoted and len(header.cells) > 1 and all(cell.startswith(" ") for cell in header.cells[1:]):
        spaced = header.dialect._replace(spaced=True)
        return Candidate(header.number, split_line(top[header.number - 1], spaced) or header.cells, spaced)
    return header


def _refuse_single_column(file: Location, header: Candidate, renamer: Renamer) -> None:
    if len(grid.known_names(header.cells[0].split(), renamer)) > 1:
        raise UserError(
            f"{file}, line {header.number}: its columns are separated by spaces, which a text can hold too. "
            "Save it with tabs or commas between them."
        )
    raise UserError(
        f"{file}, line {header.number} has no tab, comma or semicolon, so it cannot be the header of a table. "
        "Put tabs between the columns or, if the file has one segment a line, give it to `score` with -s or -t."
    )


def _no_header(file: Location, top: list[str], renamer: Renamer) -> Candidate | None:
    """Stands for the header of a table that has none, at line 0."""
    if not renamer.positions:
        return None
    lines = [line for line in top if line.strip()]

    def fit(dialect: Dialect) -> tuple[bool, bool, bool, int]:
        count, width = _usual_width(lines, dialect)
        return width > 1, dialect == TSV and file.suffix == ".tsv", width >= max(renamer.positions), count

    dialect = max(_HEADERLESS_DIALECTS, key=fit)
    if dialect == TSV and all(_EVERY_FIELD_QUOTED.fullmatch(line) for line in lines):
        dialect = QUOTED_TSV
    _, width = _usual_width(lines, dialect)
    if not grid.has_no_header(file, split_line(lines[0], dialect) or [], renamer):
        return None
    return Candidate(0, [name_by_position(position) for position in range(1, width + 1)], dialect)


def _usual_width(lines: list[str], dialect: Dialect) -> tuple[int, int]:
    """How many lines have the most common number of fields, and that number."""
    widths = Counter(len(cells) for line in lines if (cells := split_line(line, dialect)))
    return max(((count, width) for width, count in widths.items()), default=(0, 0))


def _may_be_ours(header_line: str, names: list[str]) -> bool:
    """qe-ray ends the lines of CSV in CRLF, and writes src_text and tgt_text for COMET's src and mt."""
    return header_line.endswith("\r\n") and ("mt" not in names or "tgt_text" in names)


def _unguarded(rows: Iterable[SplitRow]) -> Iterator[SplitRow]:
    for first, last, fields in rows:
        if "\0'" in "\0" + "\0".join(fields):  # quicker than a look at each field
            fields = list(map(from_csv_cell, fields))
        yield first, last, fields


def _checked(
    file: Location, rows: Iterable[SplitRow], header: Candidate, width: int, bad_lines: BadLines
) -> Iterator[Row[list[str]]]:
    """Leaves out empty rows and repeats of the header, and rejects a row that would shift its columns."""
    skipped, header_cells, overhead = bad_lines.of(file), header.cells, width * grid.CELL_BYTES
    marked_header = ["\ufeff" + header_cells[0], *header_cells[1:]]  # files joined by `cat` keep their marks
    for first, last, fields in rows:
        text = "".join(fields)
        if not text or text.isspace() or fields in (header_cells, marked_header):
            continue
        if skipped and not skipped.isdisjoint(range(first, last + 1)):
            continue
        if len(fields) != width:
            if not width <= len(fields) <= len(header_cells) or any(fields[width:]):
                _reject_ragged(file, (first, last, fields), header, width, bad_lines)
                continue
            fields = fields[:width]
        yield first, fields, len(text) + overhead


def _reject_ragged(file: Location, row: SplitRow, header: Candidate, width: int, bad_lines: BadLines) -> None:
    first, last, fields = row
    others = "the header has" if header.number else "most lines have"
    problem = f"{file}, line {first} has {counted(len(fields), 'field')}, but {others} {width}."
    if header.dialect.quoted:
        way_out = f"Put text that holds {header.dialect.delimiter!r} or a line break in quotes."
    else:
        way_out = "TSV cannot hold a tab or a line break in a text: remove it, or use CSV or JSONL."
    for number in range(first, last + 1):
        bad_lines.reject(file, number, problem, way_out)
        problem = f"{file}, line {number + 1} is inside the quotes of line {first}."
