"""Pairwise accuracy with ties, and its tie calibration (Deutsch, Foster and Freitag, 2023)."""

from typing import NamedTuple

import numpy as np

from qe_ray.evaluation.groups import sort_within_groups
from qe_ray.evaluation.kernel import Kernel
from qe_ray.evaluation.tau import HumanRanks

MOST_PAIRS = 20_000_000  # every pair of a group is held in memory


class Accuracy(NamedTuple):
    """The share of pairs that a metric orders, or ties, as the humans do."""

    by_group: np.ndarray  # NaN for a group of one row
    calibrated: float  # the mean, if scores at most `threshold` apart count as tied
    threshold: float


def pairwise_accuracy(
    groups: np.ndarray, human: np.ndarray, predictions: np.ndarray, compiled: bool = False
) -> Accuracy | None:
    """None if the groups hold no pair of rows, or more than `MOST_PAIRS`."""
    order, bounds = sort_within_groups(groups, predictions)
    sizes = np.diff(bounds)
    pairs = int((sizes * (sizes - 1) // 2).sum())
    if not 0 < pairs <= MOST_PAIRS:
        return None
    by_group, gaps, changes = np.empty(len(sizes)), np.empty(pairs), np.empty(pairs)
    count = _pairs.sized(pairs, compiled)(
        predictions[order].astype(np.float64), human[order].astype(np.float64), bounds, by_group, gaps, changes
    )
    order = gaps[:count].argsort()
    thresholds, gains = np.append(0, gaps[order]), np.append(0, changes[order].cumsum())
    gains[:-1][thresholds[1:] == thresholds[:-1]] = -np.inf  # equal gaps tie together or not at all
    best = int(np.argmax(gains >= gains.max() - 1e-10))  # the smallest wins a draw
    return Accuracy(by_group, float((np.nansum(by_group) + gains[best]) / (sizes > 1).sum()), float(thresholds[best]))


def chance_accuracy(ranks: HumanRanks) -> float:
    """The accuracy of the better of two blind metrics: a constant one ties all pairs, and a random one orders all."""
    sizes = np.diff(ranks.bounds)
    pairs = sizes * (sizes - 1) // 2
    if not pairs.any():
        return np.nan
    untied = float((ranks.untied_pairs[pairs > 0] / pairs[pairs > 0]).mean())
    return max(1 - untied, untied / 2)


@Kernel
def _pairs(
    values: np.ndarray,
    human: np.ndarray,
    bounds: np.ndarray,
    accuracy: np.ndarray,
    gaps: np.ndarray,
    changes: np.ndarray,
) -> int:
    """Lists each pair whose tying would change its group's accuracy, with its gap and that change."""
    count = 0
    for group in range(len(bounds) - 1):
        start, stop = bounds[group], bounds[group + 1]
        pairs, right = (stop - start) * (stop - start - 1) / 2, 0
        for high in range(start, stop):
            for low in range(start, high):
                tied, gap = human[high] == human[low], values[high] - values[low]
                if gap == 0:
                    right += tied
                elif human[high] >= human[low]:
                    right += not tied
                    gaps[count], changes[count] = gap, (1 if tied else -1) / pairs
                    count += 1
        accuracy[group] = right / pairs
    return count
