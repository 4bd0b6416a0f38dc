"""What every engine takes and gives."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np


class Texts(NamedTuple):
    sources: Sequence[str]
    translations: Sequence[str]
    references: Sequence[str] | None = None

    def rows(self, start: int, stop: int) -> Texts:
        references = None if self.references is None else self.references[start:stop]
        return Texts(self.sources[start:stop], self.translations[start:stop], references)


@dataclass
class Prediction:
    scores: np.ndarray
    truncated: np.ndarray  # the model did not see all of the row's text
    tokens: int = 0  # that went through the encoder
    extras: dict[str, list[Any]] = field(default_factory=dict)  # `mqm_score` and `error_spans`

    @classmethod
    def join(cls, parts: Sequence[Prediction]) -> Prediction:
        return cls(
            np.concatenate([np.empty(0), *(part.scores for part in parts)]),
            np.concatenate([np.empty(0, bool), *(part.truncated for part in parts)]),
            sum(part.tokens for part in parts),
            {name: [value for part in parts for value in part.extras[name]] for name in parts[0].extras}
            if parts
            else {},
        )


class Engine(Protocol):
    def predict(self, texts: Texts) -> Prediction: ...
