from __future__ import annotations

from typing import Any

from qe_ray.commands.run import RunResult, run
from qe_ray.options import DEMO_OUTPUT, OPEN_MODEL, SAMPLE
from qe_ray.tables.locations import PathLike


def demo(output: PathLike = DEMO_OUTPUT, **options: Any) -> RunResult:
    """`run` on the bundled, model-labelled sample, with an open model that is not COMETKiwi."""
    options.setdefault("model", OPEN_MODEL)
    options.setdefault("actors", 1)  # naming the actors keeps this small job on Ray
    return run(
        output=output, train=SAMPLE / "train.jsonl", dev=SAMPLE / "dev.jsonl", test=SAMPLE / "test.jsonl", **options
    )
