"""A checked choice of model, engine, device and precision, which any process can turn into an engine."""

from __future__ import annotations

import importlib.util
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from qe_ray.errors import UserError
from qe_ray.models.comet.checkpoint import Checkpoint, open_checkpoint
from qe_ray.models.comet.settings import COSINE
from qe_ray.models.protocol import Engine
from qe_ray.options import ENGINES, PRECISIONS, choose
from qe_ray.signature import Signature

EngineChoice = str | Callable[["Recipe"], Engine]


@dataclass(frozen=True)
class Recipe:
    checkpoint: Checkpoint
    engine: EngineChoice
    device: str
    precision: str
    use_reference: bool
    batch_tokens: int | None = None

    @classmethod
    def checked(
        cls,
        model: str | os.PathLike[str],
        engine: EngineChoice,
        device: str,
        precision: str | None,
        use_reference: bool,
        batch_tokens: int | None,
    ) -> Recipe:
        """Refuses all that can be refused without loading the weights."""
        precision = choose("precision", precision or ("fp16" if device == "cuda" else "fp32"), PRECISIONS)
        if isinstance(engine, str):
            choose("engine", engine, ENGINES)
        if engine == "comet":
            require_comet("--engine comet")
        checkpoint = open_checkpoint(model)
        settings = checkpoint.settings
        if engine == "fast":
            checkpoint.check_fast_engine()
        if engine == "comet" and settings.family == COSINE:
            raise UserError(f"unbabel-comet cannot run {checkpoint.name}, which is no COMET model.")
        if use_reference and "ref" not in settings.segments:
            raise UserError(f"{checkpoint.name} reads no reference. Leave out -r and --use-reference.")
        return cls(checkpoint, engine, device, precision, use_reference or settings.needs_reference, batch_tokens)

    @property
    def signature(self) -> Signature:
        engine = self.engine if isinstance(self.engine, str) else getattr(self.engine, "__name__", "custom")
        return Signature(self.checkpoint.name, self.checkpoint.identity, engine, self.precision, self.use_reference)

    def load(self) -> Engine:
        if callable(self.engine):
            return self.engine(self)
        if self.engine == "comet":
            from qe_ray.models.comet.unbabel_engine import CometEngine

            return CometEngine(self.checkpoint, self.device, self.precision)

        from qe_ray.engine.kernels import Kernels
        from qe_ray.models.comet.dual_engine import DualEngine
        from qe_ray.models.comet.joint_engine import JointEngine
        from qe_ray.models.comet.network import Network
        from qe_ray.models.comet.tokens import Tokeniser

        settings = self.checkpoint.settings
        with ThreadPoolExecutor(1) as pool:
            tokeniser = pool.submit(Tokeniser, self.checkpoint)
            kernels = Kernels(self.device, self.precision)
            network = Network(settings, self.checkpoint.weights(), kernels, self.batch_tokens)
            return (JointEngine if settings.joint else DualEngine)(network, tokeniser.result())


def has_comet() -> bool:
    return importlib.util.find_spec("comet") is not None


def require_comet(purpose: str) -> None:
    if not has_comet():
        raise UserError(
            f"{purpose} needs unbabel-comet. In a clone of qe-ray, with Python 3.11 or 3.12, "
            'run: pip install ".[comet]"'
        )
