"""The error spans and word scores that a report shows."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import polars as pl
import pyarrow as pa

from qe_ray.signature import detail_column
from qe_ray.tables.loaded import LoadedTable
from qe_ray.tables.spans import HUMAN_SPANS, WORD_FIELDS, WORD_SCORES, Fields, span_frame

SEVERITIES = ("critical", "major", "minor")
OTHER_SEVERITY = "other"

_ERROR_FIELDS: Fields = {
    "start": pl.Int64,
    "end": pl.Int64,
    "text": pl.String,
    "severity": pl.String,
    "category": pl.String,
}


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
        """The errors come from the first column that holds any."""
        for column in _error_columns(metric.column or metric.name for metric in loaded.metrics):
            errors = span_frame(loaded.table, column, _ERROR_FIELDS)
            errors = errors.filter(pl.col("severity").is_not_null() | pl.col("start").is_not_null())
            if len(errors):
                severity = pl.col("severity").str.strip_chars().str.to_lowercase()
                known = pl.when(severity.is_in(SEVERITIES)).then(severity).otherwise(pl.lit(OTHER_SEVERITY))
                return cls(loaded.table, column, errors.with_columns(severity=known))
        return cls(loaded.table, None, errors)

    @cached_property
    def words(self) -> pl.DataFrame:
        return span_frame(self.table, WORD_SCORES, WORD_FIELDS).drop_nulls().filter(pl.col("weight").is_finite())
