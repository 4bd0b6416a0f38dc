"""Seeded bootstrap intervals and paired permutation tests. Rows are the units that get resampled."""

from __future__ import annotations

import math

import numpy as np

BOOTSTRAPS, PERMUTATIONS = 1000, 9999
_NORMAL_FROM = 5000  # units: sums of this many are normal to well within the resampling's own noise
_CELLS = 1 << 22  # of a matrix of draws held at once


def bootstrap_sums(values: np.ndarray, seed: int = 0) -> np.ndarray:
    """(units, k) -> (BOOTSTRAPS, k). One seed draws the same units for any values."""
    generator, units = np.random.default_rng(seed), len(values)
    if units < 2:  # one unit says nothing about the spread
        return np.full((BOOTSTRAPS, values.shape[1]), np.nan)
    if units > _NORMAL_FROM:
        covariance = np.atleast_2d(np.cov(values, rowvar=False, bias=True)) * units
        return generator.multivariate_normal(values.sum(0), covariance, BOOTSTRAPS, "ignore", method="eigh")
    drawn = generator.integers(units, size=(BOOTSTRAPS, units)) + np.arange(BOOTSTRAPS)[:, None] * units
    return np.bincount(drawn.ravel(), minlength=drawn.size).reshape(drawn.shape).astype(float) @ values


def interval(replicates: np.ndarray) -> list[float] | None:
    """The central 95%."""
    finite = np.sort(replicates[np.isfinite(replicates)])
    return np.interp([0.025, 0.975], np.linspace(0, 1, len(finite)), finite).tolist() if len(finite) else None


def flipped_sums(values: np.ndarray, permutations: int) -> np.ndarray:
    """(units, k) -> (permutations, k): the sum of the units whose sign each permutation flips.

    The flips are those of the organisers' SPA.
    """
    generator, step = np.random.default_rng(0), max(1, _CELLS // len(values))
    sizes = (min(step, permutations - done) for done in range(0, permutations, step))
    return np.concatenate(
        [(generator.random((n, len(values)), np.float32) <= 0.5).astype(float) @ values for n in sizes]
    )


def tie_margin(values: np.ndarray) -> np.ndarray:
    """Sums that differ by less are equal but for rounding, as those of bucketed scores often are."""
    return 1e-12 * np.abs(values).sum(0)


def paired_p_values(differences: np.ndarray) -> np.ndarray:
    """(units, k) -> k two-sided p-values of a sign-flip test on the sum. Zeros take no part."""
    total = differences.sum(0)
    p_values = np.ones(len(total))
    many = np.count_nonzero(differences, axis=0) > _NORMAL_FROM
    spread = np.sqrt(2 * np.square(differences[:, many]).sum(0))
    p_values[many] = [max(math.erfc(z), 1 / (PERMUTATIONS + 1)) for z in np.abs(total[many]) / spread]
    few = differences[:, ~many]
    if len(few := few[few.any(1)]):
        permuted = total[~many] - 2 * flipped_sums(few, PERMUTATIONS)
        extreme = (np.abs(permuted) >= np.abs(total[~many]) - tie_margin(few)).sum(0)
        p_values[~many] = (extreme + 1) / (PERMUTATIONS + 1)
    return p_values
