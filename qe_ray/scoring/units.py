"""Scoring one unit of work, in an actor or in the driver, and finding the rows that cannot be scored."""

from __future__ import annotations

import socket
import time
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from qe_ray.devices import device_name
from qe_ray.errors import UserError
from qe_ray.models.protocol import Prediction, Texts
from qe_ray.models.recipe import Recipe
from qe_ray.scoring.results import result_schema

_FAILURES_IN_UNIT = 32  # past this, the fault is not in the rows


@dataclass
class Outcome:
    scored: pa.Table
    failed: dict[bytes, str] = field(default_factory=dict)  # key -> why
    actor: str = ""
    device: str = ""
    tokens: int = 0
    seconds: float = 0.0


class UnitScorer:
    def __init__(self, recipe: Recipe, name: str) -> None:
        self.engine = recipe.load()
        self.schema = result_schema(recipe.checkpoint.settings)
        self.name = f"{name} on {socket.gethostname()}"
        self.device = device_name(recipe.device) if isinstance(recipe.engine, str) else "a custom engine"
        self._counted_until = time.perf_counter()

    def outcome(self) -> Outcome:
        return Outcome(self.schema.empty_table(), actor=self.name, device=self.device)

    def score(self, unit: pa.Table, outcome: Outcome | None = None) -> Outcome:
        """Adds to `outcome`. A unit that raises is halved until the rows at fault are found."""
        outcome = outcome or self.outcome()
        waiting = [unit]
        while waiting:
            rows = waiting.pop()
            try:
                found = self.engine.predict(Texts(*(c.to_pylist() for c in rows.drop_columns("key").columns)))
            except Exception as error:
                reason = f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"
                if len(rows) > 1:
                    waiting += [rows.slice(len(rows) // 2), rows.slice(0, len(rows) // 2)]
                elif len(outcome.failed) < _FAILURES_IN_UNIT:
                    outcome.failed[rows["key"][0].as_py()] = f"the engine raised {reason}"
                else:
                    raise UserError(f"The engine fails on row after row, in {self.name}: {reason}") from error
            else:
                self._record(rows, found, outcome)
        now = time.perf_counter()
        outcome.seconds += now - self._counted_until  # the wait for this unit too
        self._counted_until = now
        return outcome

    def _record(self, rows: pa.Table, found: Prediction, outcome: Outcome) -> None:
        finite = np.isfinite(found.scores)
        for key in rows["key"].filter(~finite).to_pylist():
            outcome.failed[key] = "its score is not finite (in half precision, try --precision fp32)"
        scored = prediction_table(found, self.schema, rows["key"]).filter(finite)
        outcome.scored = pa.concat_tables([outcome.scored, scored])
        outcome.tokens += found.tokens


def prediction_table(found: Prediction, schema: pa.Schema, keys: pa.Array) -> pa.Table:
    return pa.table(
        {"key": keys, "qe_score": found.scores, "truncated": found.truncated, **found.extras}, schema=schema
    )
