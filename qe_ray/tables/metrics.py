"""A METRIC argument: a column, a field inside one, or a file of scores."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from qe_ray.errors import UserError
from qe_ray.formatting import counted
from qe_ray.signature import Signature
from qe_ray.tables.columns import Wanted, Where, direction_column, fold, missing_column
from qe_ray.tables.inputs import Input
from qe_ray.tables.locations import Location, PathLike
from qe_ray.tables.numbers import to_numbers
from qe_ray.tables.score_files import read_scores, refuse_gaps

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
        """The metric with the direction of the list that names it, or unchanged if neither does."""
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
    _, signatures = table_input.peek()
    return list(signatures) or [DEFAULT_METRIC]


def chosen_metric(metric: MetricLike | None, table_input: Input) -> MetricLike:
    """Like `chosen_metrics`, for a command that works with one metric and so cannot choose among several."""
    chosen = chosen_metrics(metric, table_input)
    if metric is None and len(chosen) > 1:
        raise UserError(
            f"{table_input.name} has the scores of several models: {', '.join(chosen)}. "
            f"Choose one with -m, such as -m {chosen[0]}."
        )
    return chosen


def metric_specs(metrics: MetricLike) -> list[tuple[str | None, Any]]:
    """Any form of the argument as a list of (name or None, column or file or numbers)."""
    if isinstance(metrics, Mapping):
        return list(metrics.items())
    if isinstance(metrics, str | os.PathLike):
        return [(None, metrics)]
    if len(metrics) and all(isinstance(spec, str | os.PathLike) for spec in metrics):
        return [(None, spec) for spec in metrics]
    return [("metric", metrics)]


def possible_columns(metrics: MetricLike | None) -> tuple[str, ...]:
    """The columns that these metrics may mean, which is known only once the table is read."""
    specs = [] if metrics is None else [spec for _, spec in metric_specs(metrics) if isinstance(spec, str)]
    return tuple(place for spec in specs for _, place in _readings(spec))


def wanted_with(metrics: MetricLike | None, wanted: Wanted) -> Wanted:
    """`wanted`, and whatever columns these metrics may turn out to need."""
    if metrics is None:
        return wanted
    columns = possible_columns(metrics)
    optional = [column.partition(".")[0] for column in columns if "." in column]
    if any(isinstance(spec, str | os.PathLike) and _file_named(spec) for _, spec in metric_specs(metrics)):
        optional += ["tgt_system", "doc_id"]  # to match a file that names its systems
    return replace(wanted, numbers=(*wanted.numbers, *columns), optional=(*wanted.optional, *optional))


class MetricColumn(NamedTuple):
    """Where a table holds a metric: in a column, or in a field inside one."""

    name: str | None  # the one that the user gave with NAME=
    path: tuple[str, ...]

    def values(self, table: pa.Table, where: Where) -> np.ndarray:
        column = table[self.path[0]]
        for field in self.path[1:]:
            column = pc.struct_field(column, field)
        return np.asarray(to_numbers(column, ".".join(self.path), where))


def metric_column(metric: MetricLike, table: pa.Table) -> MetricColumn | None:
    """Where the table holds `metric`. None if it does not, or if `metric` names several."""
    specs = metric_specs(metric)
    if len(specs) != 1 or not isinstance(specs[0][1], str):
        return None
    for name, place in _readings(specs[0][1]):
        if path := _path_to(place, table.schema):
            return MetricColumn(name or specs[0][0], path)
    return None


def resolve_metrics(metrics: MetricLike, table: pa.Table, table_input: Input, allow_null: bool = False) -> list[Metric]:
    """Each metric with its values. `table` was read from `table_input` with the columns of `wanted_with`."""
    resolved = [_resolve(name, spec, table, table_input) for name, spec in metric_specs(metrics)]
    for index, metric in enumerate(resolved):
        if any(metric.name == earlier.name for earlier in resolved[:index]):
            raise UserError(
                f"Two metrics are named {metric.name}. Give one another name with -m NAME=FILE or NAME=COLUMN."
            )
        if not allow_null:
            refuse_gaps(metric.values, metric.name, table_input.where)
    return resolved


def _resolve(name: str | None, spec: Any, table: pa.Table, table_input: Input) -> Metric:
    if not isinstance(spec, str | os.PathLike):
        if len(spec) != len(table):
            raise UserError(f"{name} has {counted(len(spec), 'score')} for {counted(len(table), 'row')}.")
        numbers = to_numbers(pa.chunked_array([np.asarray(spec)]), str(name), table_input.where)
        return Metric(str(name), np.asarray(numbers))
    if column := metric_column({name: spec}, table):
        place = ".".join(column.path)
        signature = table_input.signatures.get(place)
        is_marked = fold(direction_column(place)) in map(fold, table_input.column_names)
        lower_is_better = signature.lower_is_better if signature else is_marked
        values = column.values(table, table_input.where)
        return Metric(column.name or place, values, signature, lower_is_better=lower_is_better, column=place)
    if named_file := _file_named(spec):
        given_name, file = named_file
        return Metric(
            given_name or name or file.name.partition(".")[0], read_scores(file, table, table_input), file=file
        )
    raise _no_such_metric(_readings(os.fspath(spec))[-1][1], table, table_input)


def _readings(spec: str) -> list[tuple[str | None, str]]:
    """What a -m value may mean, as (name, column or file). An `=` may be part of the file's or column's name."""
    name, equals, place = spec.partition("=")
    if not equals or "/" in name:
        return [(None, spec)]
    return [(name, place)] if "://" in place else [(None, spec), (name, place)]


def _file_named(spec: PathLike) -> tuple[str | None, Location] | None:
    files = ((name, Location.of(place)) for name, place in _readings(os.fspath(spec)))
    return next(((name, file) for name, file in files if file.exists()), None)


def _path_to(place: str, fields: Iterable[pa.Field]) -> tuple[str, ...] | None:
    """The column named `place`, or else the way to a field such as `metrics.kiwi`."""
    by_name = {fold(field.name): field for field in reversed(list(fields))}
    if field := by_name.get(fold(place)):
        return (field.name,)
    outer, dot, inner = place.partition(".")
    field = by_name.get(fold(outer))
    if dot and field and pa.types.is_struct(field.type) and (path := _path_to(inner, field.type)):
        return (field.name, *path)
    return None


def _no_such_metric(place: str, table: pa.Table, table_input: Input) -> UserError:
    outer = _path_to(place.partition(".")[0], table.schema)
    if outer and pa.types.is_struct(kind := table[outer[0]].type):
        fields = [f"{outer[0]}.{field.name}" for field in kind]
        return missing_column(table_input.name, place, fields, "Name one of those with -m.")
    if "." in place or "/" in place:
        return UserError(
            f"{place} does not exist as a file, nor as a column of {table_input.name}. Check the name after -m."
        )
    way_out = "Score it with `qe-ray score` first, or name" if place == DEFAULT_METRIC else "Name"
    return missing_column(
        table_input.name, place, table_input.column_names, f"{way_out} a column or a file of scores with -m."
    )
