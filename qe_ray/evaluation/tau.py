"""Kendall's τ_b within groups, for many bucket widths at once."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from qe_ray.evaluation.groups import over_groups, sort_within_groups
from qe_ray.evaluation.kernel import Kernel, subroutine

TAU_MEASURES = ("tau_b", "tau_b_all", "coverage")


@dataclass(frozen=True)
class GroupTaus:
    """The τ_b of each group. Groups lie along the last axis, in the order of their numbers."""

    taus: np.ndarray  # NaN where the human scores or the predictions all tie
    ordered: np.ndarray  # true where the human scores do not all tie

    def terms(self) -> list[np.ndarray]:
        """What each group adds to the three sums that `tau_means` takes."""
        return [np.nan_to_num(self.taus), ~np.isnan(self.taus), self.ordered]

    def means(self) -> dict[str, np.ndarray]:
        return tau_means(*(term.sum(-1) for term in self.terms()))

    def among(self, groups: np.ndarray) -> GroupTaus:
        return GroupTaus(self.taus[..., groups], self.ordered[groups])


def tau_means(total: np.ndarray, defined: np.ndarray, ordered: np.ndarray) -> dict[str, np.ndarray]:
    """From the sum of τ_b, the number of groups that have one, and the number that the human scores order.

    The official `tau_b` drops a group whose predictions all tie, and `tau_b_all` counts it as 0.
    """
    return {"tau_b": ratio(total, defined), "tau_b_all": ratio(total, ordered), "coverage": ratio(defined, ordered)}


def ratio(total: np.ndarray, count: np.ndarray) -> np.ndarray:
    """NaN where nothing was counted."""
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.where(count > 0, total / count, np.nan)


class HumanRanks:
    """The human scores of some rows, ranked once for any number of predictions."""

    def __init__(self, groups: np.ndarray, human: np.ndarray, compiled: bool = False) -> None:
        order, self.bounds = sort_within_groups(groups, human)
        self.groups, self.human, self._compiled = groups, human, compiled
        # A row's rank is the number of lower scores in its group, so the ranks add up to the untied pairs.
        group_starts = np.repeat(self.bounds[:-1], np.diff(self.bounds))
        tie_starts = np.where(np.diff(human[order], prepend=np.nan) != 0, np.arange(len(order)), group_starts)
        self.ranks = np.empty(len(order), np.int64)
        self.ranks[order] = np.maximum.accumulate(tie_starts) - group_starts
        self.untied_pairs = np.add.reduceat(self.ranks[order], self.bounds[:-1])

    def taus(self, predictions: np.ndarray) -> GroupTaus:
        swept = self.sweep(predictions, [0.0])
        return GroupTaus(swept.taus[0], swept.ordered)

    def sweep(self, predictions: np.ndarray, widths: Sequence[float] | np.ndarray) -> GroupTaus:
        """A row of τ_b for each width ε, of the predictions rounded to multiples of ε; 0 leaves them alone."""
        order, _ = sort_within_groups(self.groups, predictions)  # rounding keeps this order, so one sort serves all
        values, ranks = predictions[order].astype(np.float64), self.ranks[order]
        steps, taus = np.array(widths, np.float64), np.empty((len(widths), len(self.untied_pairs)))
        kernel = _taus.sized(8 * len(values) * len(steps), self._compiled)
        over_groups(
            lambda first, stop: kernel(values, ranks, self.bounds, self.untied_pairs, steps, first, stop, taus),
            self.bounds,
            len(steps),
        )
        return GroupTaus(taus, self.untied_pairs > 0)


@Kernel
def _taus(
    values: np.ndarray,
    ranks: np.ndarray,
    bounds: np.ndarray,
    human_untied: np.ndarray,
    widths: np.ndarray,
    first: int,
    stop: int,
    taus: np.ndarray,
) -> None:
    """Walks up each group's predictions, tie by tie, comparing each row with all rows in lower ties."""
    largest = 0
    for group in range(first, stop):
        largest = max(largest, bounds[group + 1] - bounds[group])
    buckets, tree = np.empty(largest), np.empty(largest + 2, np.int64)
    for group in range(first, stop):
        start, size = bounds[group], bounds[group + 1] - bounds[group]
        group_ranks = ranks[start : start + size]
        for step in range(len(widths)):
            for row in range(size):
                buckets[row] = np.rint(values[start + row] / widths[step]) if widths[step] else values[start + row]
            tree[: size + 2] = 0
            balance = untied = lower = 0  # concordant less discordant pairs; untied pairs; rows in lower ties
            for row in range(size):
                if buckets[row] != buckets[lower]:
                    for passed in range(lower, row):
                        _insert(tree, size, group_ranks[passed])
                    lower = row
                # The rows ranked below, less those ranked above.
                balance += _count_below(tree, group_ranks[row]) - (lower - _count_below(tree, group_ranks[row] + 1))
                untied += lower
            taus[step, group] = balance / np.sqrt(float(untied) * human_untied[group])  # 0/0 is NaN


@subroutine
def _insert(tree: np.ndarray, size: int, rank: int) -> None:
    """`tree` is a Fenwick tree over ranks, which makes a group O(n log n)."""
    node = rank + 1
    while node <= size:
        tree[node] += 1
        node += node & -node


@subroutine
def _count_below(tree: np.ndarray, rank: int) -> int:
    count = 0
    while rank > 0:
        count += tree[rank]
        rank -= rank & -rank
    return count
