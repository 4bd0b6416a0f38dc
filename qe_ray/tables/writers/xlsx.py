"""An Excel workbook in which every text is a text cell, and so never a formula, a number or a date."""

import math
import tempfile
from collections.abc import Iterable
from itertools import chain
from typing import IO, Any

import pyarrow as pa

from qe_ray.errors import UserError
from qe_ray.tables.locations import Location
from qe_ray.tables.writers.delimited import cell_text

# Excel's limits
_MAX_ROWS = 1_048_576
_MAX_COLUMNS = 16_384
_MAX_CHARACTERS = 32_767
_MAX_WHOLE_NUMBER = 10**15
_TEXT_COLUMN_WIDTH = 60


def write_xlsx(file: IO[bytes], target: Location, schema: pa.Schema, batches: Iterable[pa.Table]) -> None:
    import xlsxwriter

    if len(schema) > _MAX_COLUMNS:
        raise _too_much(target, f"{len(schema):,} columns")
    rows = (row for batch in batches for row in zip(*(column.to_pylist() for column in batch.columns), strict=True))
    with tempfile.TemporaryDirectory() as scratch:
        workbook = xlsxwriter.Workbook(file, {"constant_memory": True, "tmpdir": scratch, "use_zip64": True})
        try:
            sheet = workbook.add_worksheet()
            as_text = workbook.add_format({"num_format": "@"})  # so that a cell stays text when it is edited
            sheet.freeze_panes(1, 0)
            for index, name in enumerate(schema.names):
                if name.endswith("_text"):
                    sheet.set_column(index, index, _TEXT_COLUMN_WIDTH)
            for row, values in enumerate(chain([schema.names], rows)):
                if row == _MAX_ROWS:
                    raise _too_much(target, f"over {_MAX_ROWS - 1:,} rows")
                for column, value in enumerate(values):
                    if not _write_cell(sheet, row, column, value, as_text):
                        where = f"{schema.names[column][:40]} of row {row + 1}"
                        raise _too_much(target, f"over {_MAX_CHARACTERS:,} characters in {where}")
        finally:
            try:
                workbook.close()
            except xlsxwriter.exceptions.FileCreateError as error:
                raise error.args[0] from None  # the OSError, such as a full disk


def _write_cell(sheet: Any, row: int, column: int, value: Any, as_text: Any) -> bool:
    """False if the value does not fit in a cell."""
    if isinstance(value, bool):
        sheet.write_boolean(row, column, value)
    elif (isinstance(value, float) and math.isfinite(value)) or (
        isinstance(value, int) and abs(value) < _MAX_WHOLE_NUMBER
    ):
        sheet.write_number(row, column, value)
    elif text := cell_text(value):
        if len(text) > _MAX_CHARACTERS:
            return False
        if text.startswith("<r>") and text.endswith("</r>"):  # XlsxWriter would copy it into the file as XML
            sheet.write_rich_string(row, column, text[0], text[1], text[2:], as_text)
        else:
            sheet.write_string(row, column, text, as_text)
    return True


def _too_much(target: Location, what: str) -> UserError:
    return UserError(f"{target} would have {what}, which Excel cannot hold. Write .csv, .jsonl or .parquet.")
