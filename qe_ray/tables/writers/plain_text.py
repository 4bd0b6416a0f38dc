"""Texts alone, one a line. A line break inside a text becomes a space, so that the lines stay aligned."""

from collections.abc import Iterable, Mapping
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc

from qe_ray.errors import UserError
from qe_ray.tables.locations import Location


def write_translations(file: IO[bytes], target: Location, schema: pa.Schema, batches: Iterable[pa.Table]) -> None:
    write_aligned({"tgt_text": file}, target, schema, batches)


def write_aligned(
    files: Mapping[str, IO[bytes]], target: Location, schema: pa.Schema, batches: Iterable[pa.Table]
) -> None:
    """`files` has a file for each column to write."""
    for column in files:
        if column not in schema.names:
            raise UserError(
                f"{target} would hold the column {column}, which the table lacks. "
                f"Name it with --column {column}=YOUR_NAME, or write a table instead."
            )
    for batch in batches:
        for column, file in files.items():
            lines = pc.replace_substring_regex(pc.fill_null(batch[column], ""), r"\r?\n|\r", " ")
            file.write("\n".join([*lines.to_pylist(), ""]).encode())
