"""A METRIC argument: a column, or a file with one number a line."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from qe_ray.errors import UserError
from qe_ray.formatting import counted
from qe_ray.signature import Signature
from qe_ray.tables.columns import TEXT, Where, fold, missing_column
from qe_ray.tables.inputs import Input
from qe_ray.tables.locations import Location
from qe_ray.tables.numbers import to_numbers
from qe_ray.tables.readers.lines import read_lines

DEFAULT_METRIC = "qe_score"

MetricLike = Any  # COLUMN, FILE, NAME=COLUMN or NAME=FILE; a list of those; or {name: numbers, column or file}
Names = str | Sequence[str]  # one name, or several


@dataclass(frozen=True)
class Metric:
    """One score for each row of a table."""

    name: str
    values: np.ndarray  # on the metric's own scale; NaN where a row has no score
    signature: Signature | None = None
    file: Location | None = None
    lower_is_better: bool = False
    direction_stated: bool = False  # by the user, with --lower-is-better or --higher-is-better
    column: str | None = None

    @property
    def merit(self) -> np.ndarray:
        """The values, negated if need be so that higher is better."""
        return -self.values if self.lower_is_better else self.values

    def answers_to(self, name: str) -> bool:
        """Whether the user means this metric by `name`: its own name, its column or its file."""
        return fold(name) in (fold(self.name), fold(self.column or self.name), fold(str(self.file or self.name)))

    def directed(self, lower_is_better: Sequence[str], higher_is_better: Sequence[str]) -> Metric:
        """With the direction of the list that names it, if one does."""
        lower, higher = any(map(self.answers_to, lower_is_better)), any(map(self.answers_to, higher_is_better))
        if lower and higher:
            raise UserError(f"Both --lower-is-better and --higher-is-better name {self.name}. Give one of them.")
        return replace(self, lower_is_better=lower, direction_stated=True) if lower or higher else self


def as_names(names: Names | None) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())


def chosen_metrics(metrics: MetricLike | None, table_input: Input) -> MetricLike:
    """What -m names; without it the table's signed columns, or else qe_score."""
    if metrics is not None:
        return metrics
    return table_input.signed_columns() or [DEFAULT_METRIC]


def chosen_metric(metric: MetricLike | None, table_input: Input) -> MetricLike:
    """The same, for a command that works with one metric."""
    chosen = chosen_metrics(metric, table_input)
    if metric is None and len(chosen) > 1:
        raise UserError(
            f"{table_input.name} has the scores of several models: {', '.join(chosen)}. "
            f"Choose one with -m, such as -m {chosen[0]}."
        )
    return chosen


def metric_specs(metrics: MetricLike) -> list[tuple[str | None, Any]]:
    if isinstance(metrics, Mapping):
        return list(metrics.items())
    if isinstance(metrics, str | os.PathLike):
        return [(None, metrics)]
    if len(metrics) and all(isinstance(spec, str | os.PathLike) for spec in metrics):
        return [(None, spec) for spec in metrics]
    return [("metric", metrics)]


def possible_columns(metrics: MetricLike) -> tuple[str, ...]:
    return tuple(spec for _, spec in metric_specs(metrics) if isinstance(spec, str))


def resolve_metrics(metrics: MetricLike, table: pa.Table, table_input: Input, allow_null: bool = False) -> list[Metric]:
    """`table` was read from `table_input` with the `possible_columns`."""
    resolved = [_resolve(name, spec, table, table_input) for name, spec in metric_specs(metrics)]
    for index, metric in enumerate(resolved):
        if any(metric.name == earlier.name for earlier in resolved[:index]):
            raise UserError(f"Two metrics are named {metric.name}. Name a file with -m NAME=FILE.")
        if not allow_null:
            _refuse_gaps(metric.values, metric.name, table_input.where)
    return resolved


def _resolve(name: str | None, spec: Any, table: pa.Table, table_input: Input) -> Metric:
    if not isinstance(spec, str | os.PathLike):
        if len(spec) != len(table):
            raise UserError(f"{name} has {counted(len(spec), 'score')} for {counted(len(table), 'row')}.")
        return Metric(str(name), _floats(pa.chunked_array([pa.array(np.asarray(spec))]), str(name), table_input.where))
    text = os.fspath(spec)
    if column := _column_named(spec, table):
        signature = table_input.signatures.get(column)
        values = _floats(table[column], column, table_input.where)
        lower_is_better = signature is not None and signature.lower_is_better
        return Metric(name or column, values, signature, lower_is_better=lower_is_better, column=column)
    file = Location.of(text)
    if "=" in text and not file.exists():
        name, _, path = text.partition("=")
        file = Location.of(path)
    elif not file.exists() and not set(text) & set("./"):
        way_out = "Score it with `qe-ray score` first, or name" if text == DEFAULT_METRIC else "Name"
        raise missing_column(
            table_input.name, text, table_input.found, f"{way_out} a column or a file of scores with -m."
        )
    return Metric(name or file.name.partition(".")[0], _read_scores(file, len(table), table_input), file=file)


def _column_named(spec: Any, table: pa.Table) -> str | None:
    names: Sequence[str] = table.column_names if isinstance(spec, str) else ()
    return next((name for name in names if fold(name) == fold(spec)), None)


def _floats(column: pa.ChunkedArray, name: str, where: Where) -> np.ndarray:
    return np.asarray(to_numbers(column, name, where))


def _read_scores(file: Location, rows: int, table_input: Input) -> np.ndarray:
    def where(index: int) -> str:
        return f"{file}, line {index + 1}"

    lines = list(read_lines(file, table_input.options.encoding))
    while lines and lines[-1].isspace():
        lines.pop()
    values = _floats(pa.chunked_array([pa.array(lines, TEXT)]), "the score", where)
    _refuse_gaps(values, "number", where)
    if len(values) != rows:
        raise UserError(
            f"{file} ends at line {len(values)}, but {table_input.name} has {counted(rows, 'row')}. "
            "It needs one score for each row, in the same order."
        )
    return values


def _refuse_gaps(values: np.ndarray, name: str, where: Where) -> None:
    if (gaps := np.isnan(values)).any():
        raise UserError(
            f"{where(int(gaps.argmax()))} has no {name} (it is empty or NaN). Score that row, or remove it."
        )
