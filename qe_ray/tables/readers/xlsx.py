"""Excel workbooks. As in CSV, every cell is read as text, and the header is where the known names stand."""

import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, islice
from typing import IO, Any

from qe_ray.errors import UserError
from qe_ray.extras import require_extra
from qe_ray.tables.locations import Location
from qe_ray.tables.readers import grid
from qe_ray.tables.readers.grid import Candidate
from qe_ray.tables.readers.pieces import Piece
from qe_ray.tables.readers.reading import Reading
from qe_ray.tables.renaming import SHEET, name_by_position

_MAX_CELLS = 100_000_000
_LAST_CELL = re.compile(rb'dimension ref="\w+:([A-Z]+)(\d+)"')


def read_xlsx(file: Location, reading: Reading) -> Iterator[Piece]:
    require_extra("excel", f"Reading {file}", "python_calamine")
    from python_calamine import CalamineWorkbook

    with file.open() as binary, _naming_damage(file):
        _refuse_vast_sheets(file, binary)
        binary.seek(0)
        workbook = CalamineWorkbook.from_filelike(binary)
        sheet = _chosen_sheet(file, workbook, reading)
    rows = _rows(sheet)
    top = list(islice(rows, grid.HEADER_WITHIN))
    if grid.has_no_header(file, top[0].cells, reading.renamer):
        header = Candidate(0, [])
    else:
        header = grid.find_header(top, reading.renamer)
    # A cell to the right of the header, such as a remark, gets a column of its own.
    names = grid.column_names([cell.strip() or name_by_position(at) for at, cell in enumerate(header.cells, 1)])
    names += [name_by_position(position) for position in range(len(names) + 1, len(top[0].cells) + 1)]
    below = (
        (number, cells, sum(map(len, cells)) + len(cells) * grid.CELL_BYTES)
        for number, cells, _ in chain(top, rows)
        if number > header.number and cells != header.cells
    )
    yield from grid.grid_pieces(str(file), "row", names, below, reading, may_lack_header=header.number > 0)


def _refuse_vast_sheets(file: Location, binary: IO[bytes]) -> None:
    """calamine holds every cell up to the last one in use, and ends the process if memory runs out."""
    with zipfile.ZipFile(binary) as archive:
        for name in archive.namelist():
            with archive.open(name) as member:
                corner = _LAST_CELL.search(member.read(4096))
            if corner:
                width = sum((letter - ord("A") + 1) * 26**place for place, letter in enumerate(corner[1][::-1]))
                if width * int(corner[2]) > _MAX_CELLS:
                    raise UserError(
                        f"{file} has a sheet that reaches to cell {(corner[1] + corner[2]).decode()}, which makes over "
                        f"{_MAX_CELLS:,} cells. Delete the stray rows and columns, or save the table as CSV."
                    )


def _chosen_sheet(file: Location, workbook: Any, reading: Reading) -> Any:
    """The sheet that --column sheet=NAME names, or the only one that looks like a table of ours."""
    names = workbook.sheet_names
    if chosen := reading.options.columns.get(SHEET):
        if chosen not in names:
            raise UserError(f"{file} has no sheet {chosen}. Choose one of: {', '.join(names)}.")
        names = [chosen]
    sheets = {name: workbook.get_sheet_by_name(name, load_merged_cells=False) for name in names}
    tops = {name: top for name, sheet in sheets.items() if (top := list(islice(_rows(sheet), grid.HEADER_WITHIN)))}
    if not tops:
        raise UserError(f"{file} is empty. It needs a header and rows.")
    known = {name: max(len(grid.known_names(row.cells, reading.renamer)) for row in top) for name, top in tops.items()}
    tables = [name for name in tops if known[name] >= min(2, max(known.values()))]
    if len(tables) > 1:
        raise UserError(
            f"{file} has tables on several sheets: {', '.join(tables)}. "
            f"Choose one, such as with --column '{SHEET}={tables[0]}'."
        )
    if len(tops) > 1:
        reading.notes.append(f"Of the sheets of {file}, only {tables[0]} has the columns of a table and was read")
    return sheets[tables[0]]


def _rows(sheet: Any) -> Iterator[Candidate]:
    """The rows that are not empty, numbered and padded as the spreadsheet shows them."""
    if sheet.start is None:
        return
    margin = [""] * sheet.start[1]
    for number, values in enumerate(sheet.iter_rows(), 1):
        cells = [value if type(value) is str else _as_text(value) for value in values]
        if any(map(str.strip, cells)):
            yield Candidate(number, margin + cells)


def _as_text(value: Any) -> str:
    """A spreadsheet has only floats, and shows a whole one without a point."""
    return repr(value).removesuffix(".0") if isinstance(value, float) else str(value)


@contextmanager
def _naming_damage(file: Location) -> Iterator[None]:
    try:
        yield
    except UserError, KeyboardInterrupt, MemoryError:
        raise
    except BaseException as error:  # the library is in Rust, whose panics are no Exception
        raise UserError(
            f"{file} is not a whole .xlsx workbook ({error}). Save it again as .xlsx, without a password."
        ) from error
