"""Fast translation metrics on Ray, tie calibration and IWSLT 2026 submission files.

Each command is a function of the same name. Names load on first use, since torch, Ray and numba are slow to import.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from qe_ray.errors import MismatchError, UserError

if TYPE_CHECKING:
    from qe_ray.calibration.calibration import Calibration
    from qe_ray.commands.calibrate import calibrate
    from qe_ray.commands.compare import compare
    from qe_ray.commands.demo import demo
    from qe_ray.commands.evaluate import evaluate
    from qe_ray.commands.explain import explain
    from qe_ray.commands.fetch import fetch
    from qe_ray.commands.filter import filter
    from qe_ray.commands.intervals import intervals
    from qe_ray.commands.mbr import mbr
    from qe_ray.commands.postedit import postedit
    from qe_ray.commands.rerank import rerank
    from qe_ray.commands.run import run
    from qe_ray.commands.score import score
    from qe_ray.commands.submit import submit
    from qe_ray.commands.transcribe import transcribe
    from qe_ray.commands.verify import verify
    from qe_ray.models.protocol import Model, Prediction
    from qe_ray.models.scorer import Scorer
    from qe_ray.scoring.actor import ScoringActor
    from qe_ray.tables.sound import read_audio

__version__ = "0.2.0"
__all__ = [
    "Calibration",
    "MismatchError",
    "Model",
    "Prediction",
    "Scorer",
    "ScoringActor",
    "UserError",
    "calibrate",
    "compare",
    "demo",
    "evaluate",
    "explain",
    "fetch",
    "filter",
    "intervals",
    "mbr",
    "postedit",
    "read_audio",
    "rerank",
    "run",
    "score",
    "submit",
    "transcribe",
    "verify",
]

_MODULES = {
    "Calibration": "calibration.calibration",
    "Model": "models.protocol",
    "Prediction": "models.protocol",
    "Scorer": "models.scorer",
    "ScoringActor": "scoring.actor",
    "read_audio": "tables.sound",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'qe_ray' has no attribute {name!r}")
    return getattr(import_module(f"qe_ray.{_MODULES.get(name, f'commands.{name}')}"), name)


def __dir__() -> list[str]:
    return __all__
