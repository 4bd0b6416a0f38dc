"""Scoring one unit of work, in an actor or in the driver, and finding the rows that cannot be scored."""

import socket
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from qe_ray.devices import device_name
from qe_ray.errors import UserError
from qe_ray.models.protocol import PLAIN_ROW, Model, Prediction, Rows
from qe_ray.scoring.parts import result_schema

_FAILURES_IN_UNIT = 32  # past this, the fault is not in the rows
_NOT_FINITE = "its score is not finite (in half precision, try --precision fp32)"


class BrokenEngineError(UserError):
    """The engine fails on a row that is known to be good, so the fault lies in the model or its device."""


@dataclass
class Outcome:
    """What became of one unit."""

    scored: pa.Table
    failed: dict[bytes, str] = field(default_factory=dict)  # key -> why
    actor: str = ""
    device: str = ""
    pairs: int = 0  # that were scored
    tokens: int = 0
    seconds: float = 0.0


class UnitScorer:
    """A loaded model that turns units into outcomes."""

    def __init__(self, model: Model, name: str) -> None:
        self.model, self.engine, self.schema = model, model.load(), result_schema(model)
        self.name = f"{name} on {socket.gethostname()}"
        self.device = device_name(model.device)
        self._no_results = self.schema.empty_table()
        self._good_row: Rows | None = None
        if PLAIN_ROW.keys() >= set(model.fields):
            self._good_row = {name: [PLAIN_ROW[name]] for name in model.fields}
        self._counted_until = time.perf_counter()

    def outcome(self) -> Outcome:
        return Outcome(self._no_results, actor=self.name, device=self.device)

    def score(self, unit: pa.Table, outcome: Outcome | None = None) -> Outcome:
        """Adds to `outcome`. A unit that raises is halved until the rows at fault are found."""
        outcome = outcome or self.outcome()
        waiting = [unit]
        while waiting:
            rows = waiting.pop()
            values = rows.to_pydict()
            keys = values.pop("key")
            try:
                prediction = self.engine.predict(values)
            except UserError:
                raise
            except Exception as error:
                self.check_engine()
                if len(rows) > 1:
                    waiting += [rows.slice(len(rows) // 2), rows.slice(0, len(rows) // 2)]
                elif len(outcome.failed) < _FAILURES_IN_UNIT:
                    outcome.failed[keys[0]] = f"the model raised {_first_line_of(error)}"
                else:
                    raise UserError(
                        f"{self.model.name} fails on row after row, in {self.name}: {_first_line_of(error)}"
                    ) from error
            else:
                self._record(values, keys, prediction, outcome)
        now = time.perf_counter()
        outcome.seconds += now - self._counted_until  # the wait for this unit too
        self._counted_until = now
        return outcome

    def check_engine(self) -> None:
        """A row is at fault only if the engine still scores a good one. A server's engine checks for itself."""
        if self._good_row is None or self.model.concurrency:
            return
        try:
            if np.isfinite(self.engine.predict(self._good_row).scores).all():
                return
            problem = _NOT_FINITE
        except Exception as error:
            problem = _first_line_of(error)
        raise BrokenEngineError(
            f"{self.model.name} fails even on a row that is known to be good, in {self.name} ({self.device}): "
            f"{problem}. The fault lies in the model or the device, not in your rows."
        )

    def _record(self, values: Rows, keys: list[bytes], prediction: Prediction, outcome: Outcome) -> None:
        scored = prediction_table(self.model, prediction, keys, self.schema)
        finite = np.isfinite(prediction.scores)
        if finite.any():
            self._good_row = {name: [column[int(finite.argmax())]] for name, column in values.items()}
        if not finite.all():
            self.check_engine()
            scored = scored.filter(finite)
            for row in np.flatnonzero(~finite).tolist():
                outcome.failed[keys[row]] = prediction.failures.get(row, _NOT_FINITE)
        outcome.scored = pa.concat_tables([outcome.scored, scored]) if outcome.pairs else scored
        outcome.pairs += len(scored)
        outcome.tokens += prediction.tokens


def prediction_table(model: Model, prediction: Prediction, keys: Sequence[bytes | None], schema: pa.Schema) -> pa.Table:
    try:
        columns = {"key": keys, "qe_score": prediction.scores, "truncated": prediction.truncated, **prediction.extras}
        return pa.table(columns, schema=schema)
    except (pa.ArrowException, AttributeError, KeyError) as error:
        raise UserError(
            f"{model.name} must return a qe_ray.Prediction with one score for each row, and a value for each row "
            f"in each of its details ({_first_line_of(error)})."
        ) from error


def _first_line_of(error: Exception) -> str:
    first_line = str(error).partition("\n")[0]
    return f"{type(error).__name__}: {first_line}"
