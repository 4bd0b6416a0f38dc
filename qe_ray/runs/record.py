"""run.json: what ran, on what, and for how long."""

import platform
from collections.abc import Mapping
from dataclasses import asdict
from importlib.metadata import PackageNotFoundError, version
from typing import Any

import qe_ray
from qe_ray.models.protocol import Model
from qe_ray.options import ModelOptions
from qe_ray.runs.splits import Splits
from qe_ray.scoring.summary import JobSummary
from qe_ray.stopwatch import Stopwatch

FORMAT = 2
_LIBRARIES = ("torch", "ray", "numba", "numpy", "pyarrow", "tokenizers")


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
    settings = settings | {"model": first.name, "engine": first.signature.engine, "device": first.device}
    settings |= {"batch_tokens": options.batch_tokens, "long": options.long}
    settings |= {"precision": first.precision, "use_reference": first.signature.reference}
    libraries = [*_LIBRARIES, *(name for model in models.values() for name in model.libraries)]
    return {
        "format": FORMAT,
        "signature": asdict(first.signature),
        "signatures": {metric: asdict(model.signature) for metric, model in models.items()},
        "settings": settings,
        "versions": {"qe-ray": qe_ray.__version__, "python": platform.python_version()}
        | {name: _version_of(name) for name in libraries},
        "inputs": splits.for_record(),
        **summary.for_record(),
        "seconds": stopwatch.seconds,
    }


def _version_of(library: str) -> str | None:
    """None for one that is installed only on the workers, or not under this name. The job is done by now."""
    try:
        return version(library)
    except PackageNotFoundError:
        return None
