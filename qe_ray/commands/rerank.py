from __future__ import annotations

from typing import Any

import pyarrow as pa

from qe_ray.console import say
from qe_ray.decisions.picking import against_best_system, best_rows
from qe_ray.options import ReadOptions
from qe_ray.tables.inputs import Input, TableLike
from qe_ray.tables.locations import PathLike
from qe_ray.tables.metrics import DEFAULT_METRIC, MetricLike
from qe_ray.tables.scored import Scored
from qe_ray.tables.writers import deliver, table_target


def rerank(
    table: TableLike, output: PathLike | None = None, *, metric: MetricLike = DEFAULT_METRIC, **options: Any
) -> pa.Table:
    """The best row of each source, in source order. Other keywords are those of `ReadOptions`."""
    source = Input.of(table, ReadOptions.take_last(options))
    scored = Scored.read(source, metric, everything=True, allow_null=True)
    target = table_target(output, scored.files)
    picks = best_rows(scored, scored.metric.values)
    for line in against_best_system(scored, picks):
        say(line)
    return deliver(scored.table.take(picks), source.signature, target)
