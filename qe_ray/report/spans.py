"""Error spans and word scores, from a column that may have any shape: users bring their own."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from qe_ray.signature import detail_column
from qe_ray.tables.columns import is_text
from qe_ray.tables.loaded import LoadedTable

SEVERITIES = ("critical", "major", "minor")
OTHER_SEVERITY = "other"
HUMAN_SPANS, WORD_SCORES = "human_spans", "word_scores"

Fields = Mapping[str, type[pl.DataType]]
_ERROR_FIELDS: Fields = {
    "start": pl.Int64,
    "end": pl.Int64,
    "text": pl.String,
    "severity": pl.String,
    "category": pl.String,
}
_WORD_FIELDS: Fields = {"start": pl.Int64, "end": pl.Int64, "weight": pl.Float64}


def annotation_columns(metric_columns: Iterable[str]) -> list[str]:
    """All that `Annotations` reads."""
    return [*_error_columns(metric_columns), WORD_SCORES]


def _error_columns(metric_columns: Iterable[str]) -> list[str]:
    """The columns that may hold error spans, in the order in which a report prefers them."""
    by_metric = [detail_column(column, "error_spans") for column in metric_columns]
    return list(dict.fromkeys([*by_metric, "error_spans", HUMAN_SPANS]))


@dataclass(frozen=True)
class Annotations:
    """What a table says about the words of its translations. Each frame names a span's table row in `row`."""

    table: pa.Table
    error_column: str | None
    errors: pl.DataFrame

    @classmethod
    def of(cls, loaded: LoadedTable) -> Annotations:
        """With the first column that holds any error spans."""
        for column in _error_columns(metric.column or metric.name for metric in loaded.metrics):
            errors = _spans(loaded.table, column, _ERROR_FIELDS)
            errors = errors.filter(pl.col("severity").is_not_null() | pl.col("start").is_not_null())
            if len(errors):
                severity = pl.col("severity").str.strip_chars().str.to_lowercase()
                known = pl.when(severity.is_in(SEVERITIES)).then(severity).otherwise(pl.lit(OTHER_SEVERITY))
                return cls(loaded.table, column, errors.with_columns(severity=known))
        return cls(loaded.table, None, errors)

    @cached_property
    def words(self) -> pl.DataFrame:
        return _spans(self.table, WORD_SCORES, _WORD_FIELDS).drop_nulls().filter(pl.col("weight").is_finite())


def _spans(table: pa.Table, name: str, fields: Fields) -> pl.DataFrame:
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
