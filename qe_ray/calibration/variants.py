"""The ways of turning raw scores into submitted ones."""

from __future__ import annotations

import numpy as np

SCALE = 100  # calibration works on s = 100 * metric

_ROUNDING: dict[str, np.ufunc] = {"round": np.rint, "floor": np.floor, "ceil": np.ceil}
BUCKETED = tuple(_ROUNDING)


def bucket(scores: np.ndarray, epsilon: float | np.ndarray, mode: str = "round") -> np.ndarray:
    """To a multiple of ε. An ε of 0 leaves scores alone."""
    width = np.where(epsilon > 0, epsilon, 1.0)
    return np.where(epsilon > 0, _ROUNDING[mode](scores / width) * width, scores)
