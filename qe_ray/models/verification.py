"""What `verify` asks of a model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from qe_ray.models.protocol import Engine, Model, Rows


class Yardstick(NamedTuple):
    """The same model, run in a way that can be trusted."""

    name: str  # such as "unbabel-comet"
    model: Model


@dataclass(frozen=True)
class PublishedScores:
    """Scores that others got from a released model."""

    model_name: str
    rows: Rows
    scores: Sequence[float]
    tolerances: Mapping[str, float]  # for each precision
    required: bool  # false for a model that only might be a copy of the released one

    def distance(self, engine: Engine) -> float:
        return float(np.abs(engine.predict(self.rows).scores - self.scores).max())


@runtime_checkable
class Verifiable(Protocol):
    """A model that `verify` can check."""

    def yardstick(self) -> Yardstick | None: ...

    def published_scores(self) -> PublishedScores | None: ...
