from __future__ import annotations

import os
from typing import Any

import numpy as np
import pyarrow as pa

from qe_ray.console import say
from qe_ray.decisions.picking import against_best_system, best_rows, expected_utilities
from qe_ray.devices import local_device
from qe_ray.errors import UserError
from qe_ray.models.comet.settings import REGRESSION
from qe_ray.models.recipe import Recipe
from qe_ray.options import MBR_MODEL, ReadOptions
from qe_ray.tables.columns import refuse_long_segments, with_columns
from qe_ray.tables.inputs import Input, TableLike
from qe_ray.tables.loaded import LoadedTable
from qe_ray.tables.locations import PathLike
from qe_ray.tables.writers import deliver, table_target


def mbr(
    table: TableLike,
    output: PathLike | None = None,
    *,
    model: str | os.PathLike[str] = MBR_MODEL,
    device: str = "auto",
    precision: str | None = None,
    **options: Any,
) -> pa.Table:
    """Each source's candidate of minimum Bayes risk, with its `mbr_score`. Other keywords: `ReadOptions`."""
    table_input, texts = Input.of(table, ReadOptions.take_last(options)), ("src_text", "tgt_text")
    target = table_target(output, table_input.files)
    loaded = LoadedTable.read(table_input, None, texts, everything=True)
    refuse_long_segments(loaded.table, texts, table_input.where)
    recipe = Recipe.checked(model, "fast", local_device(device), precision, False, None)
    if recipe.checkpoint.settings.family != REGRESSION:
        raise UserError(
            f"mbr needs a reference-based model that embeds each text by itself, such as {MBR_MODEL}. "
            f"With {recipe.checkpoint.name}, use `qe-ray score` and `qe-ray rerank`."
        )
    utilities = expected_utilities(loaded, recipe.load().utilities)  # type: ignore[attr-defined]
    if not (finite := np.isfinite(utilities)).all():
        raise UserError(f"{table_input.where(int(finite.argmin()))}: its score is not finite. Try --precision fp32.")
    picks = best_rows(loaded, utilities)
    for line in against_best_system(loaded, picks):
        say(line)
    return deliver(with_columns(loaded.table, {"mbr_score": utilities}).take(picks), table_input.signatures, target)
