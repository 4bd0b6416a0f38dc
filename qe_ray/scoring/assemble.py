"""Joins the scores back onto the rows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from qe_ray.scoring.plan import Plan, PlannedTask
from qe_ray.scoring.results import EXTRA_TYPES, Results
from qe_ray.signature import Signature
from qe_ray.tables.flags import count_flags, flag_lists, text_flags
from qe_ray.tables.parquet import signed
from qe_ray.tables.writers import write_table


def added_columns(batch: pa.Table, found: pa.Table, reference: bool) -> dict[str, pa.Array]:
    """`found` has the engine's columns for the rows of `batch`."""
    flags = text_flags(batch, reference) | {
        "truncated": np.asarray(pc.fill_null(found["truncated"], False)),
        "unscored": np.asarray(pc.is_null(found["qe_score"])),
    }
    extras = {name: found[name] for name in found.column_names if name in EXTRA_TYPES}
    return {"qe_score": found["qe_score"], "flags": flag_lists(flags), **extras}


def assemble(plan: Plan, planned: PlannedTask, results: Results, signature: Signature) -> Counter[str]:
    """Writes the task's output, and returns its counts of flags."""
    nothing = np.empty(0, np.uint32)
    added = pa.table(
        added_columns(planned.spool.schema.empty_table(), results.take(nothing), signature.reference)
    ).schema
    # Another model's spans must not stay beside this model's scores.
    replaced = {*added.names, *(EXTRA_TYPES if planned.task.input.signatures else ())}
    names = planned.spool.schema.names if planned.task.keep is None else planned.task.keep
    kept = pa.schema(planned.spool.schema.field(name) for name in dict.fromkeys(names) if name not in replaced)
    schema = signed(pa.schema([*kept, *added]), {"qe_score": signature})
    flags: Counter[str] = Counter()

    def batches() -> Iterator[pa.Table]:
        for batch, slots in plan.batches(planned):
            columns = added_columns(batch, results.take(slots), signature.reference)
            flags.update(count_flags(columns["flags"]))
            yield pa.table([*batch.select(kept.names).columns, *columns.values()], schema=schema)

    write_table(planned.task.output, schema, batches())
    return flags
