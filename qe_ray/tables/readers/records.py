"""JSONL, and tables that are already in memory."""

from __future__ import annotations

import json
from array import array
from collections.abc import Iterator, Mapping
from typing import Any

import pyarrow as pa

from qe_ray.errors import UserError
from qe_ray.tables.columns import array_of, fold, is_audio
from qe_ray.tables.locations import Location
from qe_ray.tables.parquet import stored_signatures
from qe_ray.tables.readers.lines import read_lines
from qe_ray.tables.readers.pieces import PIECE_ROWS, Origin, Piece, Select, in_pieces

IN_MEMORY = "the table"


def read_jsonl(file: Location, encoding: str | None, select: Select) -> Iterator[Piece]:
    found: dict[str, Any] = {}
    for piece in in_pieces(_objects(file, encoding)):
        if not piece:
            raise UserError(f"{file} has no rows. It needs one JSON object a line.")
        for _, record in piece:
            found |= record
        origin = Origin(str(file), "line", array("I", (number for number, _ in piece)))
        try:
            data = {name: array_of([record.get(name) for _, record in piece]) for name in select(list(found))}
        except UnicodeEncodeError as error:
            broken = repr(error.object)[1:-1]
            number = next((number for number, record in piece if broken in repr(record)), piece[0][0])
            raise UserError(f"{file}, line {number}: a \\u escape is half of a character. Remove it.") from error
        yield Piece(pa.table(data), list(found), origin)


def _objects(file: Location, encoding: str | None) -> Iterator[tuple[int, dict[str, Any]]]:
    decode = json.JSONDecoder(strict=False).decode
    for number, line in enumerate(read_lines(file, encoding), 1):
        if line.isspace():
            continue
        try:
            record = decode(line.lstrip("\ufeff"))  # files joined by `cat` keep their marks
            if not isinstance(record, dict):
                raise ValueError(f"it holds a {type(record).__name__}")
        except ValueError as error:
            reason = getattr(error, "msg", error)
            raise UserError(f"{file}, line {number} is no JSON object ({reason}). Write one object a line.") from error
        if not isinstance(record.get("audio", ""), str):
            del record["audio"]
        if record:
            yield number, record


def read_memory(table: Any, select: Select) -> Iterator[Piece]:
    data = _to_arrow(table)
    found = [field.name for field in data.schema if not is_audio(field)]
    signatures, chosen = stored_signatures(data.schema, IN_MEMORY), data.select(select(found))
    for start in range(0, max(len(data), 1), PIECE_ROWS):
        numbers = range(start + 1, min(start + PIECE_ROWS, len(data)) + 1)
        yield Piece(chosen.slice(start, PIECE_ROWS), found, Origin(IN_MEMORY, "row", numbers), signatures=signatures)


def _to_arrow(table: Any) -> pa.Table:
    if hasattr(table, "iloc"):  # pandas, whose object columns may mix types
        columns = {str(name): column for name, column in table.items()}
        return pa.table(
            {
                name: array_of(column.tolist()) if column.dtype == object else pa.array(column)
                for name, column in columns.items()
                if fold(name) != "audio" or column.dtype != object
            }
        )
    if hasattr(table, "to_arrow"):  # Polars
        return table.to_arrow()
    if isinstance(table, list) and all(isinstance(row, Mapping) for row in table):
        names = dict.fromkeys(name for row in table for name in row)
        return pa.table({name: array_of([row.get(name) for row in table]) for name in names})
    try:
        return table if isinstance(table, pa.Table) else pa.table(table)
    except (TypeError, ValueError) as error:
        raise UserError(
            f"Cannot read a {type(table).__name__} as a table ({error}). "
            "Pass a path, a list of dictionaries, or a pandas, Polars or Arrow table."
        ) from error
