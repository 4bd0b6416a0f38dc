"""Knowing COMETKiwi-22 by its name or by what it says."""

from __future__ import annotations

import numpy as np

from qe_ray.model.engine import Engine, Texts
from qe_ray.options import COMETKIWI_22

# From the test suite of mbrs (github.com/naist-nlp/mbrs).
SOURCE = "これはテストです"
SCORES = {"this is a test": 0.86415, "another test": 0.83704, "this is a fest": 0.65335}
TOLERANCE = {"fp32": 5e-4, "fp16": 3e-3, "bf16": 2e-2}


def is_named_cometkiwi_22(name: str) -> bool:
    return name.lower() == COMETKIWI_22.lower()


def distance_from_published(engine: Engine) -> float:
    found = engine.predict(Texts([SOURCE] * len(SCORES), list(SCORES))).scores
    return float(np.abs(found - list(SCORES.values())).max())
