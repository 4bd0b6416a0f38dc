"""Knowing COMETKiwi-22 by its name or by what it says."""

from __future__ import annotations

import numpy as np

from qe_ray.models.comet.model import CometModel
from qe_ray.models.comet.settings import UNIFIED
from qe_ray.models.protocol import Engine, Model, Wrapper
from qe_ray.options import COMETKIWI_22, ModelOptions

# From the test suite of mbrs (github.com/naist-nlp/mbrs).
SOURCE = "これはテストです"
SCORES = {"this is a test": 0.86415, "another test": 0.83704, "this is a fest": 0.65335}
TOLERANCE = {"fp32": 5e-4, "fp16": 3e-3, "bf16": 2e-2}


def is_named_cometkiwi_22(name: str) -> bool:
    return name.lower() == COMETKIWI_22.lower()


def distance_from_published(engine: Engine) -> float:
    found = engine.predict({"src_text": [SOURCE] * len(SCORES), "tgt_text": list(SCORES)}).scores
    return float(np.abs(found - list(SCORES.values())).max())


def is_cometkiwi_22(model: Model) -> bool:
    """A copy on disk is loaded, and asked for the published scores."""
    if isinstance(model, Wrapper) and model.identity == model.inner.identity:
        return is_cometkiwi_22(model.inner)
    if not isinstance(model, CometModel):
        return False
    if is_named_cometkiwi_22(model.name):
        return True
    settings = model.checkpoint.settings
    if settings.family != UNIFIED or settings.encoder.pre_norm or settings.needs_reference:
        return False
    exact = CometModel(model.checkpoint, ModelOptions(device="cpu", precision="fp32"))
    return distance_from_published(exact.load()) <= TOLERANCE["fp32"]
