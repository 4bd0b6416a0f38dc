"""Knowing COMETKiwi-22 by its name or by what it says."""

from qe_ray.models.comet.model import CometModel
from qe_ray.models.comet.settings import UNIFIED
from qe_ray.models.verification import PublishedScores
from qe_ray.options import COMETKIWI_22

# From the test suite of mbrs (github.com/naist-nlp/mbrs).
SOURCE = "これはテストです"
SCORES = {"this is a test": 0.86415, "another test": 0.83704, "this is a fest": 0.65335}
TOLERANCE = {"fp32": 5e-4, "fp16": 5e-3, "bf16": 2e-2, "int8": 3e-2}


def cometkiwi_22_scores(model: CometModel) -> PublishedScores | None:
    """None for a model that cannot be a copy of COMETKiwi-22."""
    settings, is_named = model.checkpoint.settings, model.name.lower() == COMETKIWI_22.lower()
    if not is_named and (settings.family != UNIFIED or settings.encoder.pre_norm or settings.needs_reference):
        return None
    rows = {"src_text": [SOURCE] * len(SCORES), "tgt_text": list(SCORES)}
    return PublishedScores("COMETKiwi-22", rows, list(SCORES.values()), TOLERANCE, required=is_named)
