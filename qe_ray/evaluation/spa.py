"""Soft pairwise accuracy (Thompson et al., 2024): do metric and humans agree on how sure each ranking is?

If humans put system A over B with p = 0.01 and the metric does with p = 0.21, that pair counts 0.8.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from qe_ray.evaluation.resampling import flipped_sums, tie_margin
from qe_ray.tables.labels import Labels

_PERMUTATIONS = 1000


def complete_groups(groups: np.ndarray, systems: Labels) -> np.ndarray | None:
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


def soft_pairwise_accuracies(rows: np.ndarray, human: np.ndarray, metrics: Sequence[np.ndarray]) -> list[float]:
    """`rows` comes from `complete_groups`."""
    scores = np.hstack([values[rows] for values in (human, *metrics)])
    shape = (len(metrics) + 1, rows.shape[1])
    flipped, margin = (flipped_sums(scores, _PERMUTATIONS).reshape(-1, *shape), tie_margin(scores).reshape(shape))
    # A permuted difference is at least the observed one if its flipped part is not positive.
    p_values = np.hstack(
        [
            (flipped[..., first, None] - flipped[..., first + 1 :] <= margin[:, first, None]).mean(0)
            for first in range(shape[1] - 1)
        ]
    )
    return list((1 - np.abs(p_values[1:] - p_values[0]).mean(1)).tolist())
