"""Intervals on the human scale, by split conformal prediction within each language pair.

After Zerva and Martins, "Conformalizing Machine Translation Evaluation". Half of the sources give the
quantiles of the human score around a few metric scores, and so a nested family of intervals whose width
follows the score. The other half counts how often each member of the family holds the human score, and
a level gets the narrowest member that did so often enough.
"""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from typing import Any

import numpy as np

from qe_ray.errors import UserError
from qe_ray.tables.loaded import LoadedTable

PROBABILITIES = np.linspace(0, 1, 51)
MISSES = np.linspace(1, 0, 201)  # the share that each member of the family aims to leave out
_LOWER_SHARES = np.linspace(0, 1, 11)
_KNOTS = np.array([0.005, 0.03, 0.1, 0.25, 0.45, 0.65, 0.85, 0.97])  # as quantiles of the metric
_NEIGHBOURS = 60  # rows on each side of a knot, at least


@dataclass
class IntervalModel:
    """The family of intervals of one language pair, and how often each member held the human score."""

    knots: list[float]
    quantiles: list[list[float]]  # of the human score, at each knot
    lower_share: float  # of the misses, that lie below the interval; rarely half, since human scores are skewed
    covered: list[float]  # the share of held-out rows, for each member of the family
    sources: int  # how many were held out

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> IntervalModel:
        return cls(**{field.name: stored[field.name] for field in fields(cls)})

    def bounds(self, scores: np.ndarray, miss: float) -> tuple[np.ndarray, np.ndarray]:
        """The member of the family that aims to leave out the share `miss` of the human scores."""
        low, high = (
            np.interp(scores, self.knots, [np.interp(probability, PROBABILITIES, row) for row in self.quantiles])
            for probability in (miss * self.lower_share, 1 - miss * (1 - self.lower_share))
        )
        return low, high

    def at_level(self, scores: np.ndarray, level: float, pair: str) -> tuple[np.ndarray, np.ndarray]:
        """The narrowest member that held the human score in at least `level` of the held-out rows."""
        # Rows of one source are not independent, so the finite-sample correction counts sources.
        enough = np.array(self.covered) >= level * (self.sources + 1) / self.sources - 1e-12
        if not enough.any():
            needed = max(2 * math.ceil(round(level / (1 - level), 9)), 2 * self.sources + 2)
            raise UserError(
                f"The calibration has too little data in {pair} for the level {level:g}: about "
                f"{2 * self.sources} sources, where at least {needed} are needed. Lower --level, or add human scores."
            )
        return self.bounds(scores, MISSES[enough.argmax()])


def fit_intervals(loaded: LoadedTable, rows: np.ndarray) -> dict[str, Any]:
    """Each language pair's `IntervalModel`, as JSON, from the rows of this mask."""
    models = {}
    for pair, in_pair in loaded.pairs.masks():
        sources, dense = np.unique(loaded.required_sources[in_pair & rows], return_inverse=True)
        if len(sources) >= 2:
            held_out = (np.random.default_rng(0).permutation(len(sources)) % 2 == 1)[dense]
            scores, human = loaded.metrics[0].merit[in_pair & rows], loaded.human[in_pair & rows]
            models[pair] = asdict(_fit(scores, human, held_out, len(sources) // 2))
    return models


def _fit(scores: np.ndarray, human: np.ndarray, held_out: np.ndarray, sources: int) -> IntervalModel:
    order = np.argsort(scores[~held_out], kind="stable")
    by_score, humans = scores[~held_out][order], human[~held_out][order]
    knots = {}
    for share in _KNOTS:
        centre, reach = int(share * len(order)), max(_NEIGHBOURS, int(min(share / 2, 0.12) * len(order)))
        near = slice(max(0, centre - reach), centre + reach)
        row = np.quantile(humans[near], PROBABILITIES)
        row[[0, -1]] = humans.min(), humans.max()
        knots[float(np.median(by_score[near]))] = row.tolist()
    model = IntervalModel(list(knots), list(knots.values()), 0.5, [], sources)

    def mean_width(lower_share: float) -> float:
        model.lower_share = lower_share
        low, high = model.bounds(by_score[:: len(by_score) // 500 + 1], miss=0.1)
        return float((high - low).mean())

    model.lower_share = min(_LOWER_SHARES.tolist(), key=mean_width)
    order = np.argsort(scores[held_out])  # interpolation is far faster in order
    scores, human = scores[held_out][order], human[held_out][order]
    for miss in MISSES:
        low, high = model.bounds(scores, miss)
        model.covered.append(float(((low <= human) & (human <= high)).mean()))
    return model
