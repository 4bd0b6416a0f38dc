"""The ways of turning raw scores into submitted ones. The command line imports this, so it loads nothing heavy."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

from qe_ray.errors import UserError

if TYPE_CHECKING:
    import numpy as np

SCALE = 100  # calibration works on s = 100 * metric
PAPER = "paper"  # the name of the published calibration
PRIMARY = "round"
LEVEL = 0.9  # of intervals

_ROUNDING = {"round": "rint", "floor": "floor", "ceil": "ceil"}  # NumPy's name for each
BUCKETED = tuple(_ROUNDING)
COMBINED = ("combined", "combined-partition")
VARIANTS = ("raw", *BUCKETED, "shared", "partition", *COMBINED)

_MOST_STEPS = 2000


@dataclass(frozen=True)
class Grid:
    """The bucket widths to try, in units of σ."""

    k_max: float = 0.2
    k_step: float = 0.0025

    def __post_init__(self) -> None:
        if not 0 < self.k_step <= self.k_max <= _MOST_STEPS * self.k_step < math.inf:
            raise UserError(
                f"--k-step {self.k_step:g} does not suit --k-max {self.k_max:g}. "
                f"Give positive numbers, so that 1 to {_MOST_STEPS:,} steps lead up to --k-max."
            )

    @property
    def ks(self) -> list[float]:
        return [round(step * self.k_step, 12) for step in range(int(self.k_max / self.k_step + 1e-9) + 1)]

    @property
    def measure(self) -> str:
        """What the best width is chosen by. Past the paper's grid, `tau_b` could be raised by hiding groups."""
        return "tau_b" if self.ks[-1] <= Grid.k_max else "tau_b_all"


def bucket(scores: np.ndarray, epsilon: float | np.ndarray, mode: str = "round") -> np.ndarray:
    """Moves each score to a multiple of ε. An ε of 0 leaves scores alone."""
    import numpy as np

    width = np.where(epsilon > 0, epsilon, 1.0)
    return np.where(epsilon > 0, getattr(np, _ROUNDING[mode])(scores / width) * width, scores)
