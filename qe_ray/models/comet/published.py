"""Knowing COMETKiwi-22 by its name or by what it says."""

from __future__ import annotations

from functools import cache
from pathlib import Path

import numpy as np

from qe_ray.errors import UserError
from qe_ray.models.comet.settings import UNIFIED
from qe_ray.models.protocol import Engine, Texts
from qe_ray.models.recipe import Recipe
from qe_ray.options import COMETKIWI_22
from qe_ray.signature import Signature

# From the test suite of mbrs (github.com/naist-nlp/mbrs).
SOURCE = "これはテストです"
SCORES = {"this is a test": 0.86415, "another test": 0.83704, "this is a fest": 0.65335}
TOLERANCE = {"fp32": 5e-4, "fp16": 3e-3, "bf16": 2e-2}


def is_named_cometkiwi_22(name: str) -> bool:
    return name.lower() == COMETKIWI_22.lower()


def distance_from_published(engine: Engine) -> float:
    found = engine.predict(Texts([SOURCE] * len(SCORES), list(SCORES))).scores
    return float(np.abs(found - list(SCORES.values())).max())


@cache
def is_cometkiwi_22(signature: Signature) -> bool:
    """A copy on disk is asked for the published scores, so it must still be where it was."""
    if is_named_cometkiwi_22(signature.model):
        return True
    if not Path(signature.model).exists():
        return False
    try:
        recipe = Recipe.checked(signature.model, "fast", "cpu", "fp32", False, None)
    except UserError:
        return False
    settings = recipe.checkpoint.settings
    if recipe.checkpoint.identity != signature.identity or settings.family != UNIFIED or settings.encoder.pre_norm:
        return False
    return not settings.needs_reference and distance_from_published(recipe.load()) <= TOLERANCE["fp32"]
