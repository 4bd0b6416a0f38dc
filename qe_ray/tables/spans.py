"""Spans of a translation, from a column that may have any shape: users bring their own."""

from collections.abc import Mapping

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from qe_ray.tables.columns import is_text

HUMAN_SPANS, WORD_SCORES = "human_spans", "word_scores"

Fields = Mapping[str, type[pl.DataType]]
WORD_FIELDS: Fields = {"start": pl.Int64, "end": pl.Int64, "weight": pl.Float64}


def span_frame(table: pa.Table, name: str, fields: Fields) -> pl.DataFrame:
    """A row for each span, with null for a field that it lacks. No rows unless the column holds lists of records."""
    nothing = pl.DataFrame(schema={"row": pl.Int64, **fields})
    if name not in table.column_names:
        return nothing
    column = table[name].combine_chunks()
    if is_text(column.type):  # as a CSV file holds it
        try:
            column = pl.Series(column).replace("", None).str.json_decode(pl.List(pl.Struct(fields))).to_arrow()
        except pl.exceptions.PolarsError:
            return nothing
    is_list = pa.types.is_list(column.type) or pa.types.is_large_list(column.type)
    if not (is_list and pa.types.is_struct(column.type.value_type)):
        return nothing
    records = pc.list_flatten(column)
    spans = {"row": pl.Series(np.repeat(np.arange(len(column)), pc.list_value_length(column).fill_null(0)))}
    for field, values in zip(records.type, records.flatten(), strict=True):
        is_plain = pa.types.is_integer(field.type) or pa.types.is_floating(field.type) or is_text(field.type)
        if field.name in fields and is_plain:
            spans[field.name] = pl.Series(values).cast(fields[field.name], strict=False)
    return pl.concat([nothing, pl.DataFrame(spans)], how="diagonal")
