"""Ties chosen for each source, to maximise its expected τ_b.

Cut a source's sorted scores into blocks. Each pair of rows in different blocks earns tanh(gap / T), the
expected sign of their human order. With N earned over P such pairs, the expected τ_b goes as N / √P.

The search is exact. The curve c·√P is concave, so the best cut is a corner of the upper hull of all
points (P, N), and so the maximum of N - λP for some λ. For a given λ that is a sum over blocks, which
dynamic programming solves. Corners are found by bisecting the hull, skipping any stretch that cannot
beat the best so far.

For the scores 10, 11, 30 at temperature 10: all apart earn (0.10 + 0.96 + 0.96) / √3 = 1.17, and
tying the first two earns (0.96 + 0.96) / √2 = 1.36. The result is 10.5, 10.5, 30.
"""

from __future__ import annotations

import numpy as np

from qe_ray.evaluation.groups import over_groups, sort_within_groups
from qe_ray.evaluation.kernel import Kernel, subroutine

# A source with more distinct scores than this first merges neighbours down to as many.
MOST_ATOMS = 128


def partition(
    scores: np.ndarray, sources: np.ndarray, temperature: float | np.ndarray, compiled: bool = False
) -> np.ndarray:
    """Replaces each score with the mean of its block."""
    order, bounds = sort_within_groups(sources, scores)
    values, levels = scores[order].astype(np.float64), (scores / temperature)[order].astype(np.float64)
    means, result = np.empty(len(order)), np.empty(len(order))
    steps = 10 * int(np.square(np.minimum(np.diff(bounds), MOST_ATOMS)).sum()) + 5 * len(order)
    kernel = _partition.sized(steps, compiled)
    over_groups(lambda first, stop: kernel(values, levels, bounds, first, stop, means), bounds, 50)
    result[order] = means
    return result


@Kernel
def _partition(
    values: np.ndarray, levels: np.ndarray, bounds: np.ndarray, first: int, stop: int, means: np.ndarray
) -> None:
    edges = np.empty(MOST_ATOMS + 1, np.int64)
    inside = np.zeros((MOST_ATOMS + 1, MOST_ATOMS + 1))
    centres, earned = np.empty(MOST_ATOMS), np.empty(MOST_ATOMS + 1)
    previous, best = np.empty(MOST_ATOMS + 1, np.int64), np.empty(MOST_ATOMS + 1, np.int64)
    stretches = np.empty((MOST_ATOMS * MOST_ATOMS, 6))
    for source in range(first, stop):
        atoms = _atoms(values, bounds[source], bounds[source + 1], edges)
        _earnings_inside(levels, edges, atoms, centres, inside)
        _search(edges, atoms, inside, earned, previous, stretches, best)
        end = atoms
        while end > 0:
            low, high = edges[best[end]], edges[end]
            total = 0.0
            for row in range(low, high):
                total += values[row] - values[low]  # so that equal scores keep their exact value
            means[low:high] = values[low] + total / (high - low)
            end = best[end]


@subroutine
def _atoms(values: np.ndarray, start: int, stop: int, edges: np.ndarray) -> int:
    """Runs of rows that stay together: equal scores, and in a large source their neighbours."""
    distinct = 1
    for row in range(start + 1, stop):
        distinct += values[row] != values[row - 1]
    stride, seen, atoms = (distinct + MOST_ATOMS - 1) // MOST_ATOMS, 0, 0
    for row in range(start, stop):
        if row == start or values[row] != values[row - 1]:
            if seen % stride == 0:
                edges[atoms] = row
                atoms += 1
            seen += 1
    edges[atoms] = stop
    return atoms


@subroutine
def _earnings_inside(
    levels: np.ndarray, edges: np.ndarray, atoms: int, centres: np.ndarray, inside: np.ndarray
) -> None:
    """inside[end, start]: what the pairs among the atoms start..end-1 would earn apart."""
    for last in range(atoms):
        size, total = edges[last + 1] - edges[last], 0.0
        for row in range(edges[last], edges[last + 1]):
            total += levels[row]
        centres[last] = total / size
        inside[last + 1, last] = with_last = 0.0
        for start in range(last - 1, -1, -1):
            with_last += size * (edges[start + 1] - edges[start]) * np.tanh(centres[last] - centres[start])
            inside[last + 1, start] = inside[last, start] + with_last


@subroutine
def _cut(
    edges: np.ndarray, atoms: int, inside: np.ndarray, price: float, earned: np.ndarray, previous: np.ndarray
) -> tuple[float, float]:
    """The cut with the largest N - price * P, as the start of the block that ends at each atom, and its (P, N)."""
    earned[0] = 0.0
    for end in range(1, atoms + 1):
        earned[end] = -np.inf
        for start in range(end):
            size = edges[end] - edges[start]
            value = earned[start] + price * (size * (size - 1) // 2) - inside[end, start]
            if value >= earned[end]:
                earned[end], previous[end] = value, start
    pairs, total, end = 0.0, inside[atoms, 0], atoms
    while end > 0:
        start = previous[end]
        pairs += (edges[end] - edges[start]) * (edges[start] - edges[0])
        total -= inside[end, start]
        end = start
    return pairs, total


@subroutine
def _search(
    edges: np.ndarray,
    atoms: int,
    inside: np.ndarray,
    earned: np.ndarray,
    previous: np.ndarray,
    stretches: np.ndarray,
    best: np.ndarray,
) -> None:
    pairs, total = _cut(edges, atoms, inside, -1.0, earned, previous)  # every atom apart
    for end in range(atoms + 1):
        best[end] = previous[end]
    if atoms <= 2:
        return
    record = total / np.sqrt(pairs)
    # A stretch of the hull: (P, N, λ) at its left end, then at its right. No pair earns more than 1.
    waiting = _push(stretches, 0, (0.0, 0.0, 1.0, pairs, total, 0.0))
    while waiting:
        waiting -= 1
        p0, n0, slope0, p1, n1, slope1 = stretches[waiting]
        if slope0 <= slope1:
            continue
        apex = (n1 - n0 + slope0 * p0 - slope1 * p1) / (slope0 - slope1)  # where the two tangents meet
        if apex > 0 and n0 + slope0 * (apex - p0) <= record * np.sqrt(apex):
            continue
        price = (n1 - n0) / (p1 - p0)
        pairs, total = _cut(edges, atoms, inside, price, earned, previous)
        if not p0 < pairs < p1:
            continue
        if total > record * np.sqrt(pairs):
            record = total / np.sqrt(pairs)
            for end in range(atoms + 1):
                best[end] = previous[end]
        waiting = _push(stretches, waiting, (p0, n0, slope0, pairs, total, price))
        waiting = _push(stretches, waiting, (pairs, total, price, p1, n1, slope1))


@subroutine
def _push(stretches: np.ndarray, waiting: int, stretch: tuple[float, ...]) -> int:
    for index in range(6):
        stretches[waiting, index] = stretch[index]
    return waiting + 1
