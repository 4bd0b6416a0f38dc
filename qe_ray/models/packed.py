"""What the models on the packed engine share."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, TypeVar

from qe_ray.models.protocol import Model
from qe_ray.options import ModelOptions

if TYPE_CHECKING:
    from qe_ray.engine.kernels import Kernels

A = TypeVar("A")
B = TypeVar("B")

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
        speed = _CPU_THREAD_SPEED
        if self.device == "cuda":
            speed = _GPU_FULL_SPEED if self.precision == "fp32" else _GPU_HALF_SPEED
        self.bytes_per_second = _BYTES_PER_TOKEN / (flops_per_token / speed + _TOKENISER_SECONDS)

    def load_both(self, tokeniser: Callable[[], A], network: Callable[[Kernels], B]) -> tuple[A, B]:
        """Reads the tokenizer in a thread while the weights are loaded."""
        from qe_ray.engine.kernels import Kernels

        with ThreadPoolExecutor(1) as pool:
            reading = pool.submit(tokeniser)
            loaded = network(Kernels(self.device, self.precision))
            return reading.result(), loaded
