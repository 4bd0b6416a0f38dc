"""Scores of the large MetricX models, from the test suite of mbrs (github.com/naist-nlp/mbrs)."""

from pathlib import PurePath

from qe_ray.models.verification import PublishedScores

_SOURCE = "これはテストです"
_TRANSLATIONS = ["another test", "this is a test", "this is an test"]
_REFERENCES = ["another test", "this is a fest", "this is a test"]

# For each version: the model, whether it read the references, and its scores.
_PUBLISHED = {
    "24": ("google/metricx-24-hybrid-large-v2p6", True, [0.23774, 5.31166, 0.10797]),
    "23": ("google/metricx-23-large-v2p0", True, [0.21216, 5.95098, 0.33338]),
    "23-qe": ("google/metricx-23-qe-large-v2p0", False, [0.45215, 0.34737, 0.35742]),
}
# In points of 25. These are wide, since mbrs tokenises each text by itself, and Google's script the joined input.
_TOLERANCES = {"fp32": 0.05, "bf16": 0.5, "int8": 0.5}


def published_scores(version: str, name: str) -> PublishedScores:
    """Those of the large model of this version. A model of another name need not give them."""
    model_name, has_references, scores = _PUBLISHED[version]
    rows = {"src_text": [_SOURCE] * len(scores), "tgt_text": _TRANSLATIONS}
    if has_references:
        rows["ref_text"] = _REFERENCES
    is_named = PurePath(name).name.lower() == PurePath(model_name).name
    return PublishedScores(model_name, rows, scores, _TOLERANCES, required=is_named)
