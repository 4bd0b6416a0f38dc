"""The columns that scoring adds to a table, and those that it must leave alone."""

from collections.abc import Iterable, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from qe_ray.errors import UserError
from qe_ray.models.protocol import Model
from qe_ray.signature import Signatures, columns_of, detail_column
from qe_ray.tables.columns import fold
from qe_ray.tables.flags import batch_flags, flag_lists
from qe_ray.tables.inputs import Input


def replaced_columns(earlier: Signatures, models: Mapping[str, Model]) -> set[str]:
    """What qe-ray wrote earlier and now writes again. Another model's spans must not stay beside new scores."""
    names = {fold(name) for name in models}
    replaced = {"flags"} if earlier else set()
    for metric, signature in earlier.items():
        if fold(metric) in names:
            replaced.update(columns_of(metric, signature))
    return replaced


def refuse_overwriting_columns(table_input: Input, kept: Iterable[str], models: Mapping[str, Model]) -> None:
    added = {"flags": "flags"}
    for metric, model in models.items():
        added |= {fold(column): metric for column in columns_of(metric, model.signature)}
    ours = replaced_columns(table_input.signatures, models)
    if not (clashes := [name for name in kept if fold(name) in added and name not in ours]):
        return
    way_out = "Rename it in the table, or list the columns to write with `qe-ray score --keep`"
    if "flags" not in clashes:
        way_out += ", or give the scores another name with --model NAME=MODEL"
    raise UserError(
        f"{table_input.name} has a column of its own that scoring would overwrite: {', '.join(clashes)}. {way_out}."
    )


def added_columns(
    batch: pa.Table, results: Mapping[str, pa.Table], reference: bool, earlier: Iterable[str] = ()
) -> dict[str, pa.Array]:
    """Each model's score, then the flags, then each model's other columns.

    `results` has each model's results for the rows of `batch`. `earlier` names the scores that the batch
    keeps from an earlier job, whose flags must stay too.
    """
    scores = {metric: table["qe_score"] for metric, table in results.items()}
    truncated = [pc.fill_null(table["truncated"], False) for table in results.values()]
    unscored = [pc.is_null(column) for column in (*scores.values(), *(batch[name] for name in earlier))]
    flags = batch_flags(batch, reference)
    flags |= {"truncated": _any(truncated), "unscored": _any(unscored)}
    if earlier and "flags" in batch.column_names:
        rows, names = pc.list_parent_indices(batch["flags"]), pc.list_flatten(batch["flags"])
        for flag in ("truncated", "empty"):  # these depend on what the earlier models read
            flags[flag][np.asarray(rows.filter(pc.equal(names, flag)))] = True
    details = {
        detail_column(metric, name): table[name]
        for metric, table in results.items()
        for name in table.drop_columns(["qe_score", "truncated"]).column_names
    }
    return scores | {"flags": flag_lists(flags)} | details


def _any(masks: list[pa.ChunkedArray]) -> np.ndarray:
    return np.any([np.asarray(mask, bool) for mask in masks], axis=0)
