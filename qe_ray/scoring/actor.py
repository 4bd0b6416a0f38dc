"""The scorer as a stage of the user's own Ray Data pipeline."""

from __future__ import annotations

import os
from typing import Any

import pyarrow as pa

from qe_ray.models.scorer import Scorer
from qe_ray.options import COMETKIWI_22, ReadOptions
from qe_ray.scoring.assemble import added_columns
from qe_ray.scoring.results import result_schema
from qe_ray.scoring.units import prediction_table
from qe_ray.tables.columns import TEXT_COLUMNS, Wanted, with_columns
from qe_ray.tables.inputs import Input


class ScoringActor:
    """For `Dataset.map_batches(..., batch_format="pyarrow")`: adds `qe_score` and `flags` to each batch.

    `columns` maps our column names to the dataset's; other keywords go to `Scorer`.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] = COMETKIWI_22,
        *,
        columns: dict[str, str] | None = None,
        use_reference: bool = False,
        **options: Any,
    ) -> None:
        self.scorer = Scorer(model, **options)
        self.settings = self.scorer.recipe.checkpoint.settings
        self.reading = ReadOptions(columns=columns or {})
        self.fields = TEXT_COLUMNS[: 2 + (use_reference or self.settings.needs_reference)]

    def __call__(self, batch: Any) -> Any:
        texts = Input.of(batch, self.reading).read(Wanted(self.fields))
        found = self.scorer.predict(*(texts[name] for name in self.fields))
        results = prediction_table(found, result_schema(self.settings), pa.nulls(len(texts)))
        added = added_columns(texts, results, "ref_text" in self.fields)
        if isinstance(batch, pa.Table):
            return with_columns(batch, added)
        values = {name: column.to_numpy(zero_copy_only=False) for name, column in added.items()}
        return batch | values if isinstance(batch, dict) else batch.assign(**values)
