"""run.json: what ran, on what, and for how long."""

from __future__ import annotations

import platform
from collections.abc import Mapping
from dataclasses import asdict
from importlib.metadata import version
from typing import Any

import qe_ray
from qe_ray.models.protocol import Model
from qe_ray.options import ModelOptions
from qe_ray.runs.splits import Splits
from qe_ray.scoring.summary import JobSummary
from qe_ray.stopwatch import Stopwatch

FORMAT = 2


def run_record(
    models: Mapping[str, Model],
    options: ModelOptions,
    settings: dict[str, Any],
    splits: Splits,
    summary: JobSummary,
    stopwatch: Stopwatch,
) -> dict[str, Any]:
    first = next(iter(models.values()))
    resolved = {"model": first.name, "engine": first.engine_name, "device": first.device}
    resolved_options = {"batch_tokens": options.batch_tokens, "long": options.long}  # an LLM's URL may hold a secret
    packages = ["torch", "ray", "numba", "numpy", "pyarrow", "tokenizers"]
    if any(model.engine_name == "comet" for model in models.values()):
        packages.append("unbabel-comet")
    return {
        "format": FORMAT,
        "signature": asdict(first.signature),
        "signatures": {metric: asdict(model.signature) for metric, model in models.items()},
        "settings": settings
        | resolved
        | resolved_options
        | {"precision": first.precision, "use_reference": first.signature.reference},
        "versions": {"qe-ray": qe_ray.__version__, "python": platform.python_version()}
        | {name: version(name) for name in packages},
        "inputs": splits.for_record(),
        **summary.for_record(),
        "seconds": stopwatch.seconds,
    }
