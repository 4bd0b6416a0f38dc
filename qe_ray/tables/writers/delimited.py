"""CSV, which is for spreadsheets, and TSV, which is for corpora."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc

from qe_ray.console import say
from qe_ray.errors import UserError
from qe_ray.formatting import counted
from qe_ray.tables.columns import is_text
from qe_ray.tables.locations import Location
from qe_ray.tables.quoting import to_csv_cell, to_tsv_field
from qe_ray.tables.writers.jsonl import to_json


def write_csv(file: IO[bytes], target: Location, schema: pa.Schema, batches: Iterable[pa.Table]) -> None:
    guarded = 0

    def guard(text: str) -> str:
        nonlocal guarded
        cell = to_csv_cell(text)
        if cell != text:
            guarded += 1
        return cell

    for rows in _rows(schema, batches, guard):
        text = io.StringIO()
        csv.writer(text).writerows(rows)
        file.write(text.getvalue().encode())
    if guarded:
        say(
            f"{target}: put an apostrophe before {counted(guarded, 'text')} that a spreadsheet would run as a "
            "formula. qe-ray takes it off when it reads the file. The other formats need none."
        )


def write_tsv(file: IO[bytes], target: Location, schema: pa.Schema, batches: Iterable[pa.Table]) -> None:
    for rows in _rows(schema, batches, to_tsv_field):
        lines = list(map("\t".join, rows))
        for line in lines:
            if "\n" in line or line.count("\t") >= len(schema) or line.endswith("\r"):
                raise UserError(f"{target} cannot hold the tab or line break in {line[:60]!r}. Write .csv or .jsonl.")
        file.write("\n".join([*lines, ""]).encode())


def cell_text(value: Any) -> str:
    if isinstance(value, list | dict):
        return to_json(value)
    return "" if value is None else str(value)


def _rows(
    schema: pa.Schema, batches: Iterable[pa.Table], protect: Callable[[str], str]
) -> Iterator[Iterable[Iterable[str]]]:
    """The header, then the rows of each batch."""
    yield [map(protect, schema.names)]
    for batch in batches:
        yield zip(*(_cells(column, protect) for column in batch.columns), strict=True)


def _cells(column: pa.ChunkedArray, protect: Callable[[str], str]) -> list[str]:
    if not is_text(column.type):
        return [protect(value) if isinstance(value, str) else cell_text(value) for value in column.to_pylist()]
    # A text that starts with a letter or a digit needs no protection, and that is most of them.
    return [text if text[:1].isalnum() else protect(text) for text in pc.fill_null(column, "").to_pylist()]
