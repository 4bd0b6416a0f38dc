"""How a loaded model says which words of a translation are likely to be errors. `explain` knows only this."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from qe_ray.models.protocol import Rows
from qe_ray.words import WORD


class Part(NamedTuple):
    """A layer, or one head of its attention. Both count from 1, and layer 0 is the embeddings."""

    layer: int
    head: int | None = None

    def __str__(self) -> str:
        return str(self.layer) if self.head is None else f"{self.layer}.{self.head}"


class Explanation(NamedTuple):
    """The words of one translation that the model read."""

    spans: np.ndarray  # (words, 2): the start and the end, in characters
    weights: np.ndarray  # (words, parts): higher means more likely an error
    truncated: bool  # whether the model read only the start of the row


class Explainer(Protocol):
    """One method of weighing words, on one loaded model."""

    method: str  # in words, for the user
    parts: Sequence[Part]  # all that it can take weights from
    default_layer: int

    def explain(self, rows: Rows, parts: Sequence[Part]) -> list[Explanation]: ...


@runtime_checkable
class ExplainableEngine(Protocol):
    """A loaded model that `explain` can use."""

    def explainer(self) -> Explainer: ...


def words_and_tokens(text: str, offsets: Sequence[tuple[int, int]] | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The (start, end) of each word that has a token, and a (words, tokens) mask of the tokens that overlap it."""
    words = np.array([word.span() for word in WORD.finditer(text)], np.int32).reshape(-1, 2)
    starts, ends = np.reshape(offsets, (-1, 2)).T
    overlaps = np.minimum(words[:, 1:], ends) > np.maximum(words[:, :1], starts)
    has_token = overlaps.any(1)
    return words[has_token], overlaps[has_token]
