"""Rows of cells, as CSV, TSV and spreadsheets have them: which row is the header, and the pieces below it."""

from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from qe_ray.errors import UserError
from qe_ray.tables.columns import TEXT
from qe_ray.tables.readers.pieces import Origin, Piece, Row, in_runs
from qe_ray.tables.readers.reading import Reading
from qe_ray.tables.renaming import Renamer, name_by_position

HEADER_WITHIN = 30  # rows
CELL_BYTES = 24  # what a cell counts towards the size of a piece, beside its text
_BOTH_TEXTS = {"src_text", "tgt_text"}


class Candidate(NamedTuple):
    """A row that may be the header."""

    number: int
    cells: list[str]
    dialect: Any = None  # how its line was split


def known_names(cells: Iterable[str], renamer: Renamer) -> set[str]:
    return {meaning for cell in cells if len(cell) < 200 and (meaning := renamer.meaning(cell))}


def find_header(candidates: Sequence[Candidate], renamer: Renamer) -> Candidate:
    """The row with the most known names, unless it is a row of the table that merely has such a word in it."""
    best = max(candidates, key=lambda candidate: len(known_names(candidate.cells, renamer)))
    names = known_names(best.cells, renamer)
    if not names:
        first_row = [candidate for candidate in candidates if candidate.number == candidates[0].number]
        return max(first_row, key=lambda candidate: len(candidate.cells))
    is_unmistakable = len(names) >= 3 or names == _BOTH_TEXTS or len(names) == _filled(best.cells) == 2
    for earlier in candidates:
        if earlier.number >= best.number or earlier.dialect != best.dialect:
            continue
        is_no_title = len(earlier.cells) == len(best.cells) and 2 * _filled(earlier.cells) > _filled(best.cells)
        if is_no_title and (not is_unmistakable or known_names(earlier.cells, renamer) >= _BOTH_TEXTS):
            return earlier
    return best


def has_no_header(file: object, first_row: list[str], renamer: Renamer) -> bool:
    """True if --column gives positions, unless the first row has those numbers as its names."""
    positions = renamer.positions
    if not positions:
        return False
    numbered = [cell.strip() for cell in first_row if cell.strip()]
    if len(numbered) > 1 and numbered == list(map(str, range(len(numbered)))):  # as pandas names columns
        return False
    if max(positions) > len(first_row) and str(max(positions)) in numbered:
        return False
    if known_names(first_row, renamer) >= _BOTH_TEXTS and not set(map(str, positions)) & set(numbered):
        raise UserError(
            f"{file} starts with a header ({', '.join(first_row)[:80]}), but --column with a number is for tables "
            "without one. Give the columns' names instead."
        )
    return True


def column_names(header: Sequence[str]) -> list[str]:
    """The header's cells, without the blank ones at its end. A repeated name gets trailing spaces, to be unique."""
    width = max((position for position, name in enumerate(header, 1) if name.strip()), default=0)
    seen: Counter[str] = Counter()
    names = []
    for position, cell in enumerate(header[:width], 1):
        name = cell.rstrip() or name_by_position(position)
        names.append(name.ljust(len(name) + seen[name]))
        seen[name] += 1
    return names


def grid_pieces(
    file: str, unit: str, names: list[str], rows: Iterable[Row[list[str]]], reading: Reading, may_lack_header: bool
) -> Iterator[Piece]:
    """Each row has one cell for each name."""
    positions = {name: position for position, name in enumerate(names)}
    selected = reading.select(file, names)
    for numbers, run in in_runs(rows):
        cells = [cell for row in run for cell in row]
        data = pa.table({name: pa.array(cells[positions[name] :: len(names)], TEXT) for name in selected})
        yield Piece(data, names, Origin(file, unit, array("I", numbers)), may_lack_header=may_lack_header)


def _filled(cells: Iterable[str]) -> int:
    return sum(1 for cell in cells if cell.strip())
