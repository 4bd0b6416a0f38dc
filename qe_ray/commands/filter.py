from __future__ import annotations

import math
from typing import Any

import numpy as np
import pyarrow as pa

from qe_ray.console import say
from qe_ray.decisions.filtering import rows_to_keep
from qe_ray.errors import UserError
from qe_ray.options import ReadOptions
from qe_ray.tables.columns import Wanted, concatenated, fold
from qe_ray.tables.flags import distrusted
from qe_ray.tables.inputs import Input, TableLike
from qe_ray.tables.loaded import LANGUAGES, LoadedTable
from qe_ray.tables.locations import PathLike
from qe_ray.tables.metrics import DEFAULT_METRIC, MetricLike, possible_columns, resolve_metrics
from qe_ray.tables.parquet import signed
from qe_ray.tables.spool import spool_beside
from qe_ray.tables.writers import table_target, write_table


def filter(
    table: TableLike,
    output: PathLike | None = None,
    *,
    metric: MetricLike = DEFAULT_METRIC,
    min_score: float | None = None,
    top: float | None = None,
    **options: Any,
) -> pa.Table:
    """The rows that score at least `min_score`, or the `top` share of each language pair, in input order.

    Empty and copied rows never pass. With `output` the rows are streamed there instead, and the table
    returned counts the rows kept and those dropped for each reason. Other keywords: `ReadOptions`.
    """
    if (min_score is None) == (top is None) or math.isnan(min_score or 0):
        raise UserError("Give either --min-score or --top.")
    if top is not None and not 0 < top <= 1:
        raise UserError(f"--top is a share above 0 and at most 1, such as 0.25; not {top:g}.")
    table_input, numbers = Input.of(table, ReadOptions.take_last(options)), possible_columns(metric)
    held = {fold(name) for name in (*LANGUAGES, *numbers)}  # in memory; all else waits on disk
    with spool_beside(table_target(output, table_input.files)) as spool:
        light, flags = [], []
        for batch in table_input.batches(Wanted(numbers=numbers, everything=True)):
            spool.append(batch)
            flags.append(pa.table(distrusted(batch)))
            own = {name: batch[name] for name in batch.column_names if fold(name) in held}
            light.append(pa.table(own or {"row": pa.nulls(len(batch))}))
        columns, flagged = concatenated(light), pa.concat_tables(flags)
        loaded = LoadedTable(
            table_input,
            columns,
            resolve_metrics(metric, columns, table_input, allow_null=True),
            np.arange(len(columns)),
        )
        masks = {name: np.asarray(flagged[name]) for name in flagged.column_names}
        keep, dropped = rows_to_keep(loaded.metric.values, masks, loaded.pairs, min_score, top)
        if min_score is not None and dropped["low score"] and (highest := np.nanmax(loaded.metric.values)) < min_score:
            say(f"No row reaches {min_score:g}: the highest {loaded.metric.name} is {highest:.4g}")

        pieces = np.split(keep, np.cumsum([len(batch) for batch in light])[:-1])
        kept = (batch.filter(rows) for batch, rows in zip(spool, pieces, strict=True))
        schema = signed(spool.schema, table_input.signatures)
        if not (target := table_target(output, loaded.files)):
            return pa.concat_tables(kept).replace_schema_metadata(schema.metadata)
        write_table(target, schema, kept)
    counts = {"kept": int(keep.sum())} | dropped
    return pa.table({"outcome": list(counts), "rows": list(counts.values())})
