"""Seeded bootstrap intervals and paired permutation tests. Rows are the units that get resampled."""

import math

import numpy as np

BOOTSTRAPS, PERMUTATIONS = 1000, 9999
NORMAL_FROM = 5000  # units: sums of this many are normal to well within the resampling's own noise
_CERTAIN_Z = 7  # by Hoeffding's bound, the chance that any permutation reaches such a sum is below one in a million
_CELLS = 1 << 19  # of a matrix of draws held at once, which then stays in the cache
_LAST_FLIP = 2**31 + 255  # the largest 32 random bits that make a float32 of at most 0.5


def bootstrap_sums(values: np.ndarray, seed: int = 0) -> np.ndarray:
    """(units, k) -> (BOOTSTRAPS, k). One seed draws the same units for any values."""
    generator, units = np.random.default_rng(seed), len(values)
    if units < 2:  # one unit says nothing about the spread
        return np.full((BOOTSTRAPS, values.shape[1]), np.nan)
    if units > NORMAL_FROM:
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

    The flips are those of the organisers' SPA, `default_rng(0).random(shape, float32) <= 0.5`, taken straight from
    the random bits. Each draw of 64 bits gives two, so the permutations are taken an even number at a time.
    """
    bits, units = np.random.PCG64(0), len(values)
    step = 2 * min(_CELLS // units // 2 + 1, permutations // 2 + 1)
    sums = []
    for _ in range(0, permutations, step):
        flips = bits.random_raw(step * units // 2).view(np.uint32).reshape(step, units) <= _LAST_FLIP
        sums.append(flips.astype(float) @ values)
    return np.concatenate(sums)[:permutations]


def tie_margin(values: np.ndarray) -> np.ndarray:
    """Sums that differ by less are equal but for rounding, as those of bucketed scores often are."""
    return 1e-12 * np.abs(values).sum(0)


def paired_p_values(differences: np.ndarray) -> np.ndarray:
    """(units, k) -> k two-sided p-values of a sign-flip test on the sum. Zeros take no part."""
    totals, units = differences.sum(0), np.count_nonzero(differences, axis=0)
    spreads = np.sqrt(np.einsum("uk,uk->k", differences, differences))
    z = np.divide(np.abs(totals), spreads, out=np.zeros(len(totals)), where=spreads > 0)
    p_values = np.array([max(math.erfc(each / math.sqrt(2)), 1 / (PERMUTATIONS + 1)) for each in z])
    few = (units > 0) & (units <= NORMAL_FROM)
    if (drawn := few & (z < _CERTAIN_Z)).any():
        values = differences[np.ix_(differences[:, few].any(1), drawn)]
        permuted = totals[drawn] - 2 * flipped_sums(values, PERMUTATIONS)
        extreme = (np.abs(permuted) >= np.abs(totals[drawn]) - tie_margin(values)).sum(0)
        p_values[drawn] = (extreme + 1) / (PERMUTATIONS + 1)
    return p_values
