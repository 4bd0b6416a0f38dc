"""What the models on the packed engine share."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, Protocol

from qe_ray.devices import loading_on
from qe_ray.errors import UserError
from qe_ray.models.protocol import Model
from qe_ray.models.verification import PublishedScores, Yardstick
from qe_ray.options import ModelOptions

if TYPE_CHECKING:
    from qe_ray.engine.kernels import Kernels
    from qe_ray.models.tokens import Tokeniser


class PackedNetwork(Protocol):
    """A family's layers. Its encoder is a `Batcher`, whose `layers(batch, firsts_only)` runs every int8 layer."""

    encoder: Any


# Rough and low, in FLOP/s: they only size units and decide whether starting Ray is worth it.
_CPU_THREAD_SPEED, _GPU_HALF_SPEED, _GPU_FULL_SPEED = 6e10, 5e13, 1e13
_TOKENISER_SECONDS = 1e-6  # for one token
_BYTES_PER_TOKEN = 4


class PackedModel(Model):
    """A transformer whose device, precision and batch size the user chooses."""

    engine_name = "fast"
    threads = 8  # products scale well up to about here, and each actor holds a copy of the model
    gpu_precision = "fp16"

    def __init__(self, options: ModelOptions, flops_per_token: float) -> None:
        self.device, self.batch_tokens = options.device, options.batch_tokens
        self.precision = options.precision or (self.gpu_precision if self.device == "cuda" else "fp32")
        if self.precision == "int8" and self.device == "cuda":
            raise UserError("--precision int8 runs on CPUs only. Add --device cpu, or use half precision on the GPU.")
        if self.precision == "int8" and options.engine == "comet":
            raise UserError("unbabel-comet has no int8. Leave out --engine comet, or choose another --precision.")
        speed = _CPU_THREAD_SPEED
        if self.device == "cuda":
            speed = _GPU_FULL_SPEED if self.precision == "fp32" else _GPU_HALF_SPEED
        self.bytes_per_second = _BYTES_PER_TOKEN / (flops_per_token / speed + _TOKENISER_SECONDS)

    def refuse_comet_engine(self, options: ModelOptions) -> None:
        """For every family but COMET's, to call before it downloads any weights."""
        if options.engine == "comet":
            raise UserError(f"unbabel-comet cannot run {self.name}, which is no COMET model. Leave out --engine.")

    def yardstick(self) -> Yardstick | None:
        return None if self.precision == "fp32" else Yardstick("qe-ray", self._changed(precision="fp32"))

    def published_scores(self) -> PublishedScores | None:
        return None

    def load_both[A: Tokeniser, B: PackedNetwork](
        self, tokeniser: Callable[[], A], network: Callable[[Kernels], B]
    ) -> tuple[A, B]:
        """Reads the tokenizer in a thread while the weights are loaded."""
        from qe_ray.engine.kernels import Kernels

        with ThreadPoolExecutor(1) as pool, loading_on(self.device, self.name, self.precision):
            reading = pool.submit(tokeniser)
            kernels = Kernels(self.device, self.precision)
            loaded = network(kernels)
        if self.precision == "int8":
            self._calibrate(kernels, reading.result(), loaded.encoder)
        return reading.result(), loaded

    def _calibrate(self, kernels: Kernels, tokeniser: Tokeniser, encoder: Any) -> None:
        from qe_ray.engine.int8.calibration import calibrate, typical_pairs

        sources, translations = typical_pairs()
        batch = encoder.pack(tokeniser.sequences({"src_text": sources, "tgt_text": translations}))
        calibrate(kernels, batch, lambda: deque(encoder.layers(batch, False), maxlen=0), self.identity)
