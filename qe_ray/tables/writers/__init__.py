"""Rows to a file of the kind that its name says."""

from __future__ import annotations

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from typing import IO, Any

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq

from qe_ray.console import say
from qe_ray.errors import UserError
from qe_ray.formatting import as_spreadsheet_text, counted
from qe_ray.signature import Signatures
from qe_ray.tables.locations import Location, PathLike
from qe_ray.tables.outputs import atomic, output_file
from qe_ray.tables.parquet import signed
from qe_ray.tables.readers.pieces import PIECE_ROWS

_KINDS = (".parquet", ".jsonl", ".csv", ".tsv", ".txt")


def table_target(output: PathLike | None, inputs: Iterable[Location]) -> Location | None:
    if output is None:
        return None
    target = output_file(output, inputs)
    if target.suffix not in _KINDS or (target.suffix == ".parquet" and not target.name.lower().endswith(".parquet")):
        raise UserError(f"{target} is of no kind that qe-ray writes. End its name in one of: {', '.join(_KINDS)}.")
    return target


def deliver(table: pa.Table, signatures: Signatures, target: Location | None) -> pa.Table:
    """A command's result, signed, and written if it has somewhere to go."""
    table = table.replace_schema_metadata(signed(table.schema, signatures).metadata)
    if target:
        write_table(target, table.schema, (table.slice(at, PIECE_ROWS) for at in range(0, len(table), PIECE_ROWS)))
        say(f"Wrote {counted(len(table), 'row')} to {target}")
    return table


def write_table(target: Location, schema: pa.Schema, batches: Iterable[pa.Table]) -> None:
    """A .txt file gets the translations alone, one a line."""
    if target.suffix == ".txt" and "tgt_text" not in schema.names:
        raise UserError(f"{target} would hold the column tgt_text, which the table lacks. Write a table instead.")
    with atomic(target) as file:
        if target.suffix == ".parquet":
            return _write_parquet(file, schema, batches)
        compression = fsspec.utils.infer_compression(target.name)
        with fsspec.compression.compr[compression](file, mode="wb") if compression else nullcontext(file) as stream:
            text = io.TextIOWrapper(stream, "utf-8", newline="")
            if target.suffix == ".txt":
                lines = (line for batch in batches for line in batch["tgt_text"].to_pylist())
                text.writelines(re.sub(r"\r?\n|\r", " ", line or "") + "\n" for line in lines)
            elif target.suffix == ".jsonl":
                rows = (row for batch in batches for row in batch.to_pylist())
                text.writelines(json.dumps(row, ensure_ascii=False, default=str) + "\n" for row in rows)
            elif target.suffix == ".csv":
                csv.writer(text).writerows(_cells(target, schema, batches))
            else:
                text.writelines(_tsv_line(target, row) for row in _cells(target, schema, batches))
            text.detach()
        return None


def _write_parquet(file: IO[bytes], schema: pa.Schema, batches: Iterable[pa.Table]) -> None:
    with pq.ParquetWriter(file, schema) as writer:
        for batch in batches:
            if len(batch):
                writer.write_table(batch)


def _cells(target: Location, schema: pa.Schema, batches: Iterable[pa.Table]) -> Iterator[list[str]]:
    guarded = 0

    def cell(value: Any) -> str:
        nonlocal guarded
        if isinstance(value, str):
            safe = as_spreadsheet_text(value)
            guarded += safe != value
            return safe
        if isinstance(value, list | dict):
            return json.dumps(value, ensure_ascii=False, default=str)
        return "" if value is None else str(value)

    yield list(map(cell, schema.names))
    for batch in batches:
        for row in zip(*(column.to_pylist() for column in batch.columns), strict=True):
            yield list(map(cell, row))
    if guarded:
        say(
            f"{target}: put an apostrophe before {counted(guarded, 'text')} that a spreadsheet would run "
            "as a formula. Parquet and JSONL keep texts exactly."
        )


def _tsv_line(target: Location, cells: list[str]) -> str:
    line = "\t".join(cells)
    if "\n" in line or line.count("\t") >= len(cells):
        raise UserError(f"{target} cannot hold the tab or line break in {line[:60]!r}. Write .csv or .jsonl.")
    return line + "\n"
