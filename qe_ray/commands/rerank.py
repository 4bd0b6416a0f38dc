from __future__ import annotations

from typing import Any

import pyarrow as pa

from qe_ray.console import say
from qe_ray.decisions.picking import against_best_system, best_rows
from qe_ray.options import ReadOptions
from qe_ray.tables.inputs import Input, TableLike
from qe_ray.tables.loaded import LoadedTable
from qe_ray.tables.locations import PathLike
from qe_ray.tables.metrics import DEFAULT_METRIC, MetricLike
from qe_ray.tables.writers import deliver, table_target


def rerank(
    table: TableLike, output: PathLike | None = None, *, metric: MetricLike = DEFAULT_METRIC, **options: Any
) -> pa.Table:
    """The best row of each source, in source order. Other keywords are those of `ReadOptions`."""
    table_input = Input.of(table, ReadOptions.take_last(options))
    loaded = LoadedTable.read(table_input, metric, everything=True, allow_null=True)
    target = table_target(output, loaded.files)
    picks = best_rows(loaded, loaded.metric.values)
    for line in against_best_system(loaded, picks):
        say(line)
    return deliver(loaded.table.take(picks), table_input.signatures, target)
