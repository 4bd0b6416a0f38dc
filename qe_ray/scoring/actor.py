"""The scorer as a stage of the user's own Ray Data pipeline."""

from typing import Any

import pyarrow as pa

from qe_ray.models.registry import ModelLike
from qe_ray.models.scorer import Scorer
from qe_ray.options import COMETKIWI_22, ModelOptions, ReadOptions
from qe_ray.scoring.columns import added_columns, refuse_overwriting_columns
from qe_ray.scoring.parts import result_schema
from qe_ray.scoring.plan import model_input
from qe_ray.scoring.task import wanted_by
from qe_ray.scoring.units import prediction_table
from qe_ray.tables.clips import AUDIO, Clips
from qe_ray.tables.columns import with_columns
from qe_ray.tables.inputs import Input


class ScoringActor:
    """For `Dataset.map_batches(..., batch_format="pyarrow")`: adds `qe_score` and `flags` to each batch.

    `columns` maps our column names to the dataset's, and `name` replaces `qe_score`.
    """

    def __init__(
        self,
        model: ModelLike = COMETKIWI_22,
        *,
        name: str = "qe_score",
        columns: dict[str, str] | None = None,
        use_reference: bool = False,
        precision: str | None = None,
        device: str = ModelOptions.device,
        engine: str = ModelOptions.engine,
        batch_tokens: int | None = None,
        long: str = ModelOptions.long,
    ) -> None:
        self.scorer = Scorer(
            model, precision=precision, device=device, engine=engine, batch_tokens=batch_tokens, long=long
        )
        self.model = self.scorer.with_reference() if use_reference else self.scorer
        self.name, self.reading = name, ReadOptions(columns=columns or {})

    def __call__(self, batch: Any) -> Any:
        table_input, fields = Input.of(batch, self.reading), self.model.fields
        rows = table_input.read(wanted_by([self.model]))
        refuse_overwriting_columns(table_input, table_input.column_names, {self.name: self.model})
        values = model_input(rows, fields).to_pydict()
        if AUDIO in fields:
            values[AUDIO] = Clips(table_input).contents(rows)
        prediction = self.scorer.predict_rows(values)
        results = prediction_table(self.model, prediction, [None] * len(rows), result_schema(self.model))
        added = added_columns(rows, {self.name: results.drop_columns("key")}, "ref_text" in fields)
        if isinstance(batch, pa.Table):
            return with_columns(batch, added)
        values = {name: column.to_numpy(zero_copy_only=False) for name, column in added.items()}
        return batch | values if isinstance(batch, dict) else batch.assign(**values)
