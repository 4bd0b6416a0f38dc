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
    inside = np.zeros((MOST_ATOMS + 1, MOST_ATOMS + 1))
    for source in range(first, stop):
        edges = _atoms(values, bounds[source], bounds[source + 1])
        _earnings_inside(levels, edges, inside)
        starts, end = _best_cut(edges, inside), len(edges) - 1
        while end > 0:
            low, high = edges[starts[end]], edges[end]
            total = 0.0
            for row in range(low, high):
                total += values[row] - values[low]  # so that equal scores keep their exact value
            means[low:high] = values[low] + total / (high - low)
            end = starts[end]


@subroutine
def _atoms(values: np.ndarray, start: int, stop: int) -> np.ndarray:
    """The edges of the runs of rows that stay together: equal scores, and in a large source their neighbours."""
    edges, distinct = np.full(stop - start + 1, stop), 0
    for row in range(start, stop):
        if row == start or values[row] != values[row - 1]:
            edges[distinct] = row
            distinct += 1
    if distinct <= MOST_ATOMS:
        return edges[: distinct + 1]
    return np.append(edges[: distinct : (distinct + MOST_ATOMS - 1) // MOST_ATOMS], stop)


@subroutine
def _earnings_inside(levels: np.ndarray, edges: np.ndarray, inside: np.ndarray) -> None:
    """inside[end, start]: what the pairs among the atoms start..end-1 would earn apart."""
    centres = np.empty(len(edges) - 1)
    for last in range(len(centres)):
        size = edges[last + 1] - edges[last]
        centres[last] = levels[edges[last] : edges[last + 1]].sum() / size
        inside[last + 1, last] = with_last = 0.0
        for start in range(last - 1, -1, -1):
            with_last += size * (edges[start + 1] - edges[start]) * np.tanh(centres[last] - centres[start])
            inside[last + 1, start] = inside[last, start] + with_last


@subroutine
def _cut(edges: np.ndarray, inside: np.ndarray, price: float) -> tuple[np.ndarray, float, float]:
    """The cut with the largest N - price * P, as the start of the block that ends at each atom; then its P and N."""
    earned, starts = np.zeros(len(edges)), np.zeros(len(edges), np.int64)
    for end in range(1, len(edges)):
        earned[end] = -np.inf
        for start in range(end):
            size = edges[end] - edges[start]
            value = earned[start] + price * (size * (size - 1) // 2) - inside[end, start]
            if value >= earned[end]:
                earned[end], starts[end] = value, start
    end = len(edges) - 1
    pairs, total = 0.0, inside[end, 0]
    while end > 0:
        start = starts[end]
        pairs += (edges[end] - edges[start]) * (edges[start] - edges[0])
        total -= inside[end, start]
        end = start
    return starts, pairs, total


@subroutine
def _best_cut(edges: np.ndarray, inside: np.ndarray) -> np.ndarray:
    best, pairs, total = _cut(edges, inside, -1.0)  # every atom apart
    if len(edges) <= 3:
        return best
    record = total / np.sqrt(pairs)
    # A stretch of the hull: (P, N, λ) at its left end, then at its right. No pair earns more than 1.
    stretches = [(0.0, 0.0, 1.0, pairs, total, 0.0)]
    while stretches:
        p0, n0, slope0, p1, n1, slope1 = stretches.pop()
        if slope0 <= slope1:
            continue
        apex = (n1 - n0 + slope0 * p0 - slope1 * p1) / (slope0 - slope1)  # where the two tangents meet
        if apex > 0 and n0 + slope0 * (apex - p0) <= record * np.sqrt(apex):
            continue
        price = (n1 - n0) / (p1 - p0)
        starts, pairs, total = _cut(edges, inside, price)
        if not p0 < pairs < p1:
            continue
        if total > record * np.sqrt(pairs):
            best, record = starts, total / np.sqrt(pairs)
        stretches.append((p0, n0, slope0, pairs, total, price))
        stretches.append((pairs, total, price, p1, n1, slope1))
    return best
