"""Correlations over all rows of a language pair, as the WMT quality estimation task reports them."""

from __future__ import annotations

import numpy as np

CORRELATIONS = ("pearson", "spearman", "kendall")


def correlations(human: np.ndarray, predictions: np.ndarray) -> dict[str, float]:
    """Pearson's r, Spearman's ρ and Kendall's τ_b. All are NaN if either side is constant."""
    if not (np.ptp(human) and np.ptp(predictions)):
        return dict.fromkeys(CORRELATIONS, np.nan)
    human_levels, predicted_levels = (np.unique(values, return_inverse=True)[1] for values in (human, predictions))
    return {
        "pearson": float(np.corrcoef(human, predictions)[0, 1]),
        "spearman": float(np.corrcoef(_mean_ranks(human_levels), _mean_ranks(predicted_levels))[0, 1]),
        "kendall": _kendall(human_levels, predicted_levels),
    }


def _mean_ranks(levels: np.ndarray) -> np.ndarray:
    counts = np.bincount(levels)
    return np.asarray((np.cumsum(counts) - counts / 2)[levels])


def _kendall(human_levels: np.ndarray, predicted_levels: np.ndarray) -> float:
    """For one large group. Unlike the kernel in tau.py, this is fast without waiting for numba to load."""
    width = int(human_levels.max()) + 1
    joint = np.sort(predicted_levels.astype(np.int64) * width + human_levels)
    pairs = len(joint) * (len(joint) - 1) / 2
    human_ties, predicted_ties = _tied_pairs(np.bincount(human_levels)), _tied_pairs(np.bincount(predicted_levels))
    ordered_by_both = pairs - human_ties - predicted_ties + _tied_pairs(np.unique(joint, return_counts=True)[1])
    balance = ordered_by_both - 2 * _inversions(joint % width)
    return float(balance / np.sqrt((pairs - human_ties) * (pairs - predicted_ties)))


def _tied_pairs(counts: np.ndarray) -> int:
    return int((counts * (counts - 1) // 2).sum())


def _inversions(levels: np.ndarray) -> int:
    """The pairs in which the larger number comes first. Each is counted at the highest bit in which the two differ."""
    total = 0
    for bit in reversed(range(int(levels.max()).bit_length())):
        # Numbers with the same higher bits now stand together, in their first order.
        is_set = (levels >> bit) & 1
        set_before = np.cumsum(is_set) - is_set
        starts_a_run = np.diff(levels >> (bit + 1), prepend=-1) != 0
        set_before_run = np.maximum.accumulate(np.where(starts_a_run, set_before, 0))
        total += int((set_before - set_before_run)[is_set == 0].sum())
        levels = np.concatenate([levels[is_set == 0], levels[is_set == 1]])
    return total
