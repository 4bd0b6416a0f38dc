"""Joins the scores back onto the rows."""

from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import chain

import pyarrow as pa

from qe_ray.scoring.columns import added_columns, replaced_columns
from qe_ray.scoring.plan import Plan
from qe_ray.scoring.results import Results
from qe_ray.scoring.task import Task
from qe_ray.tables.columns import TEXT
from qe_ray.tables.parquet import signed
from qe_ray.tables.writers import write_table

FlagCounts = Counter[tuple[str, str]]  # rows by system and flag; the system is "" in a table without any


def assemble(
    plan: Plan, task: Task, results: Mapping[str, Results], metadata: Mapping[bytes, bytes] | None = None
) -> FlagCounts:
    """Writes the task's output, with `results` under their names."""
    models = {metric: each.model for metric, each in results.items()}
    replaced = replaced_columns(task.input.signatures, models)
    kept = [name for name in task.kept_columns(task.schema.names) if name not in replaced]
    earlier = {metric: signature for metric, signature in task.input.signatures.items() if metric in kept}
    reference = any("ref_text" in model.fields for model in models.values())
    counts: FlagCounts = Counter()

    def scored_batches() -> Iterator[pa.Table]:
        for batch, rows in plan.batches(task):
            taken = {metric: each.take(rows) for metric, each in results.items()}
            added = added_columns(batch, taken, reference, earlier)
            counts.update(_count_flags(batch, added["flags"]))
            yield pa.table({name: batch[name] for name in kept} | added)

    batches = scored_batches()
    first = next(batches)
    schema = signed(
        first.schema, earlier | {metric: model.signature for metric, model in models.items()}, current_flags=True
    )
    task.written_schema = schema
    write_table(task.output, schema.with_metadata({**schema.metadata, **(metadata or {})}), chain([first], batches))
    return counts


def _count_flags(batch: pa.Table, flags: pa.Array) -> dict[tuple[str, str], int]:
    systems = batch["tgt_system"] if "tgt_system" in batch.column_names else pa.nulls(len(batch), TEXT)
    flagged = pa.table({"system": systems.take(flags.value_parent_indices()), "flag": flags.flatten()})
    groups = flagged.group_by(["system", "flag"], use_threads=False).aggregate([([], "count_all")])
    return {(row["system"] or "", row["flag"]): row["count_all"] for row in groups.to_pylist()}
