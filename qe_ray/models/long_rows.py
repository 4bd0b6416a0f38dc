"""`--long split`: a row that a model would cut short is scored in aligned pieces instead.

A row that overflows is cut in two at a sentence end of each text, and so are the halves, until every piece
fits. Its score is the mean of its pieces' scores, weighted by their length. Rows that fit keep their score.
"""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from qe_ray.models.protocol import Engine, Model, Prediction, Rows, Wrapper, fingerprint

SPLIT = "long:split"  # in the signature

_TEXT_FIELDS = ("src_text", "tgt_text", "ref_text")
_SENTENCE_END = re.compile(r"""(?:[.!?…؟।]["'”“’»«)\]]*\s+|[。！？]["'”’」』）]*\s*|\n\s*)(?=\S)""")
_PULL_TO_THE_MIDDLE = 0.1  # against how well two cuts line up
_MOST_SENTENCES = 2000  # of one text, among which a cut is sought


class SplitLongRows(Wrapper):
    """Any model, with its long rows scored in pieces."""

    def __init__(self, inner: Model) -> None:
        super().__init__(inner)
        self.identity = fingerprint(inner.signature.identity, "split long rows")
        self.settings = "|".join(filter(None, [inner.settings, SPLIT]))

    def load(self) -> Engine:
        return _SplittingEngine(self.inner.load())


@dataclass(frozen=True)
class _Piece:
    """A row, or a part of one."""

    values: dict[str, Any]  # of each field
    start: int = 0  # in the translation of the piece that it was cut from

    @property
    def length(self) -> int:
        return 1 + sum(len(self.values[name].encode()) for name in _TEXT_FIELDS if name in self.values)


class _SplittingEngine:
    """Scores rows whole, and then the halves of those that the model cut short."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def predict(self, rows: Rows) -> Prediction:
        return self._predict([_Piece(dict(zip(rows, row, strict=True))) for row in zip(*rows.values(), strict=True)])

    def _predict(self, pieces: list[_Piece]) -> Prediction:
        prediction = self._engine.predict({name: [piece.values[name] for piece in pieces] for name in pieces[0].values})
        halved = {int(row): halves for row in np.flatnonzero(prediction.truncated) if (halves := _halves(pieces[row]))}
        if not halved:
            return prediction
        parts = self._predict([half for halves in halved.values() for half in halves])
        prediction.tokens += parts.tokens
        for number, (row, halves) in enumerate(halved.items()):
            both, weights = slice(2 * number, 2 * number + 2), [half.length for half in halves]
            prediction.scores[row] = np.average(parts.scores[both], weights=weights)
            prediction.truncated[row] = parts.truncated[both].any()
            if reason := parts.failures.get(both.start) or parts.failures.get(both.start + 1):
                prediction.failures[row] = reason
            for name, values in parts.extras.items():
                prediction.extras[name][row] = _joined_detail(values[both], weights, halves[1].start)
        return prediction


def _joined_detail(values: list[Any], weights: list[int], second_start: int) -> Any:
    """Floats are averaged, counts and texts add up, and spans move to where their piece starts."""
    first, second = values
    if first is None or second is None:
        return second if first is None else first
    if isinstance(first, bool):
        return first or second
    if isinstance(first, float):
        return float(np.average(values, weights=weights))
    if isinstance(first, list):
        return first + [_moved(span, second_start) for span in second]
    return first + second


def _moved(span: Any, distance: int) -> Any:
    if not isinstance(span, dict) or span.get("start") is None:
        return span
    return span | {"start": span["start"] + distance, "end": span["end"] + distance}


def _halves(piece: _Piece) -> tuple[_Piece, _Piece] | None:
    """None if the texts have no sentence end to cut at."""
    texts = {name: piece.values[name] for name in _TEXT_FIELDS if name in piece.values}
    cuts = _cuts(texts)
    if cuts is None:
        return None
    first = {name: text[: cuts[name]].rstrip() for name, text in texts.items()}
    second = {name: text[cuts[name] :] for name, text in texts.items()}
    return _Piece(piece.values | first), _Piece(piece.values | second, cuts.get("tgt_text", 0))


def _cuts(texts: dict[str, str]) -> dict[str, int] | None:
    """A sentence end in each text, such that they lie at the same share of their texts, and near the middle.

    A text of one sentence beside a far longer one has lost its tail, so all of it goes with the first half.
    """
    ends = {name: _sentence_ends(text) for name, text in texts.items()}
    sizes = {name: len(text.encode()) for name, text in texts.items()}
    divisible = [name for name in texts if len(ends[name])]
    if not divisible or any(2 * sizes[name] > max(sizes.values()) for name in texts if name not in divisible):
        return None
    shares = {name: ends[name] / len(texts[name]) for name in divisible}
    leading = shares[divisible[0]]
    gaps = {name: np.abs(shares[name] - leading[:, None]) for name in divisible}
    costs = _PULL_TO_THE_MIDDLE * np.abs(leading - 0.5) + sum(gap.min(1) for gap in gaps.values())
    best = int(costs.argmin())
    return {name: int(ends[name][gaps[name][best].argmin()]) if name in gaps else len(texts[name]) for name in texts}


def _sentence_ends(text: str) -> np.ndarray:
    ends = np.array([match.end() for match in _SENTENCE_END.finditer(text)], int)
    return ends[:: len(ends) // _MOST_SENTENCES + 1]
