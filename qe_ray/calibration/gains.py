"""Each variant's gain over raw scores, with a bootstrap interval over groups, as calibration.json stores it."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from qe_ray.evaluation.resampling import bootstrap_sums, interval
from qe_ray.evaluation.tau import GroupTaus, tau_means


def gains_over_raw(raw: GroupTaus, variants: Mapping[str, GroupTaus]) -> dict[str, dict[str, Any]]:
    terms = np.column_stack([term for taus in (raw, *variants.values()) for term in taus.terms()])
    samples = np.vstack([terms.sum(0), bootstrap_sums(terms)])  # the first is the table as it is
    raw_means, *variant_means = (tau_means(*sums) for sums in np.split(samples.T, 1 + len(variants)))
    gains: dict[str, dict[str, Any]] = {}
    for name, means in zip(variants, variant_means, strict=True):
        gains[name] = {"coverage": listed(means["coverage"])[0]}
        for measure in ("tau_b", "tau_b_all"):
            gain = means[measure] - raw_means[measure]
            gains[name] |= {f"{measure}_gain": listed(gain)[0], f"{measure}_gain_interval": interval(gain[1:])}
    return gains


def listed(values: np.ndarray) -> list[float | None]:
    """For JSON, which has no NaN."""
    return [None if np.isnan(value) else value for value in values.tolist()]
