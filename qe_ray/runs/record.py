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
    # Of the model's options, an LLM's URL is left out, since it may hold a secret.
    settings = settings | {"model": first.name, "engine": first.engine_name, "device": first.device}
    settings |= {"batch_tokens": options.batch_tokens, "long": options.long}
    settings |= {"precision": first.precision, "use_reference": first.signature.reference}
    packages = ["torch", "ray", "numba", "numpy", "pyarrow", "tokenizers"]
    if any(model.engine_name == "comet" for model in models.values()):
        packages.append("unbabel-comet")
    return {
        "format": FORMAT,
        "signature": asdict(first.signature),
        "signatures": {metric: asdict(model.signature) for metric, model in models.items()},
        "settings": settings,
        "versions": {"qe-ray": qe_ray.__version__, "python": platform.python_version()}
        | {name: version(name) for name in packages},
        "inputs": splits.for_record(),
        **summary.for_record(),
        "seconds": stopwatch.seconds,
    }
