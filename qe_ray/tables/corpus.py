"""An input that is too large for memory, and must be gone through more than once."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain

import numpy as np
import pyarrow as pa

from qe_ray.errors import UserError
from qe_ray.tables.columns import Wanted, concatenated
from qe_ray.tables.inputs import Input
from qe_ray.tables.loaded import LoadedTable
from qe_ray.tables.metrics import Metric, MetricLike, metric_column, resolve_metrics, wanted_with
from qe_ray.tables.readers.pieces import read_ahead
from qe_ray.tables.spool import Spool


class Corpus:
    """An input's batches with one metric. It reads them again for each pass, or from `copy` if it is given one.

    `head` is the first batch with its metric, for the checks that come before a whole pass.
    """

    def __init__(self, table_input: Input, metric: MetricLike, copy: Spool | None) -> None:
        self.input, self._metric, self._copy = table_input, metric, copy
        self._wanted = wanted_with(metric, Wanted(everything=True))
        if copy is not None:
            for batch in table_input.batches(self._wanted):
                copy.append(batch)
        batches = self._batches()  # not ahead yet: the metric takes its signature from the files read so far
        first_batch = next(batches)
        self._all_values: np.ndarray | None = None
        if metric_column(metric, first_batch):
            self._first_pass: Iterator[pa.Table] = chain([first_batch], batches)
            self.head = self._loaded(first_batch, resolve_metrics(metric, first_batch, table_input, True), 0)
            return
        whole, self._first_pass = self._with_metric_alone(), self._batches()
        self._all_values = whole.metric.values
        self.head = self._loaded(first_batch, [replace(whole.metric, values=self._all_values[: len(first_batch)])], 0)

    def scored_batches(self, metric: Metric) -> Iterator[LoadedTable]:
        """The first pass over the batches. `metric` is that of `head`, once the user's direction has been applied."""
        start = 0
        for batch in self._read_ahead(self._first_pass):
            loaded = self._loaded(batch, [], start)
            if self._all_values is not None:
                values = self._all_values[loaded.rows]
            elif column := metric_column(self._metric, batch):
                values = column.values(batch, loaded.where)
            else:
                values = np.full(len(batch), np.nan)
            yield replace(loaded, metrics=[replace(metric, values=values)])
            start += len(batch)

    def filtered(self, masks: Iterable[np.ndarray]) -> Iterator[tuple[int, pa.Table]]:
        """Another pass: for each batch, its length and the rows that its mask keeps."""
        batches = self._read_ahead(self._batches())
        for mask in masks:
            batch = next(batches, None)
            if batch is None or len(batch) != len(mask):
                raise self._changed()
            yield len(batch), batch.filter(mask)
        if next(batches, None) is not None:
            raise self._changed()

    def _batches(self) -> Iterator[pa.Table]:
        return self.input.batches(self._wanted) if self._copy is None else iter(self._copy)

    def _read_ahead(self, batches: Iterator[pa.Table]) -> Iterator[pa.Table]:
        """Only for local files, since Ctrl-C would have to wait for a store that is away."""
        return read_ahead(batches) if all(file.is_local for file in self.input.files) else batches

    def _loaded(self, batch: pa.Table, metrics: list[Metric], start: int) -> LoadedTable:
        return LoadedTable(self.input, batch, metrics, np.arange(start, start + len(batch)))

    def _with_metric_alone(self) -> LoadedTable:
        """For scores from outside the table, which are matched with all its rows at once."""
        if self._copy is None:
            return LoadedTable.read(self.input, self._metric, allow_null=True)
        names = [name for name in self._wanted.names if name in self._copy.schema.names]
        table = concatenated([batch.select(names or batch.column_names[:1]) for batch in self._copy])
        return self._loaded(table, resolve_metrics(self._metric, table, self.input, allow_null=True), 0)

    def _changed(self) -> UserError:
        return UserError(
            f"{self.input.name} changed while it was being read. Run the command again once it is complete."
        )
