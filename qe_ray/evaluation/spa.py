"""Do a metric and the humans rank the systems alike?

Pairwise accuracy (Kocmi et al., 2021) is the share of the pairs of systems that both put in the same order. Soft
pairwise accuracy (Thompson et al., 2024) also asks how sure each is: if humans put system A over B with p = 0.01 and
the metric does so with p = 0.21, that pair counts 0.8.
"""

from collections.abc import Sequence

import numpy as np

from qe_ray.evaluation.resampling import flipped_sums, tie_margin
from qe_ray.tables.labels import Labels

SYSTEM_MEASURES = ("spa", "system_acc", "spa_chance")
_PERMUTATIONS = 1000


def system_measures(
    groups: np.ndarray, systems: Labels | None, human: np.ndarray, metrics: Sequence[np.ndarray]
) -> list[dict[str, float]]:
    """The `SYSTEM_MEASURES` of each metric. They are NaN unless some group has all of two or more systems."""
    rows = _complete_groups(groups, systems) if systems else None
    if rows is None:
        return [dict.fromkeys(SYSTEM_MEASURES, np.nan) for _ in metrics]
    by_humans, *by_metrics = _p_values(rows, [human, *metrics])
    # A constant metric has p = 1 for every pair of systems, and a random one has a uniform p.
    chance = max(by_humans.mean(), 1 - ((by_humans**2 + (1 - by_humans) ** 2) / 2).mean())
    human_order = _order(human[rows])
    return [
        {
            "spa": float(1 - np.abs(p_values - by_humans).mean()),
            "system_acc": float((_order(values[rows]) == human_order).mean()),
            "spa_chance": float(chance),
        }
        for values, p_values in zip(metrics, by_metrics, strict=True)
    ]


def _complete_groups(groups: np.ndarray, systems: Labels) -> np.ndarray | None:
    """Row numbers as (groups that have every system, systems by name). None if nothing can be compared."""
    present = sorted(np.unique(systems.codes), key=systems.names.__getitem__)
    numbers, dense = np.unique(groups, return_inverse=True)
    if len(present) < 2 or np.bincount(dense).max() < len(present):
        return None
    column = np.zeros(len(systems.names), np.int64)
    column[present] = np.arange(len(present))
    rows = np.full((len(numbers), len(present)), -1)
    np.maximum.at(rows, (dense, column[systems.codes]), np.arange(len(dense)))  # a repeat keeps its last row
    rows = rows[(rows >= 0).all(1)]
    return rows if len(rows) else None


def _p_values(rows: np.ndarray, judges: Sequence[np.ndarray]) -> np.ndarray:
    """(judges, pairs of systems): the one-sided p-value of the first system's lead over the second."""
    scores = np.hstack([values[rows] for values in judges])
    shape = (len(judges), rows.shape[1])
    flipped, margin = (flipped_sums(scores, _PERMUTATIONS).reshape(-1, *shape), tie_margin(scores).reshape(shape))
    # A permuted difference is at least the observed one if its flipped part is not positive.
    return np.hstack(
        [
            (flipped[..., first, None] - flipped[..., first + 1 :] <= margin[:, first, None]).mean(0)
            for first in range(shape[1] - 1)
        ]
    )


def _order(scores: np.ndarray) -> np.ndarray:
    """For each pair of systems: 1 if the first has the higher total, -1 if the second has, and 0 for a tie."""
    totals, (first, second) = scores.sum(0), np.triu_indices(scores.shape[1], 1)
    leads = totals[first] - totals[second]
    return np.where(np.abs(leads) <= tie_margin(scores)[first], 0, np.sign(leads))
