"""What a T5 does between its products, in plain torch. The twins in `native.t5` and `gpu.t5` do each in one pass."""

from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor
from torch.nn import functional

from qe_ray.engine.trial import agrees, kernel_module, random_values, tolerance_of

AddAndRmsNorm = Callable[[Tensor, Tensor, Tensor, float, torch.dtype], tuple[Tensor, Tensor]]


def add_and_rms_norm(
    residual: Tensor, update: Tensor, weight: Tensor, eps: float, dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    """The sum in fp32, and the normalised sum in `dtype`."""
    total = residual + update
    return total, functional.rms_norm(total, weight.shape, weight, eps).to(dtype)


def gate(rows: Tensor) -> Tensor:
    """The second half of each row, times the GELU of its first half."""
    gates, values = rows.chunk(2, dim=1)
    return functional.gelu(gates, approximate="tanh").mul_(values)


@cache
def fastest_rms_norm(
    device: torch.device, update_dtype: torch.dtype, dtype: torch.dtype, width: int, eps: float
) -> AddAndRmsNorm:
    residual, update = random_values(2, 19, width, device=device)
    arguments = (residual, update.to(update_dtype), random_values(width, device=device) / 2, eps, dtype)
    return _native_twin(add_and_rms_norm, device, lambda function: torch.cat(function(*arguments)), dtype)


@cache
def fastest_gate(device: torch.device, dtype: torch.dtype, width: int) -> Callable[[Tensor], Tensor]:
    rows = random_values(19, 2 * width, device=device, dtype=dtype)
    return _native_twin(gate, device, lambda function: function(rows), dtype)


def _native_twin(
    plain: Callable, device: torch.device, trial: Callable[[Callable], Tensor], dtype: torch.dtype
) -> Callable:
    """The native function of the same name if it gives the same `trial`, or else the plain one."""

    def twin() -> Callable:
        return getattr(kernel_module(device, "t5"), plain.__name__)

    name = f"The native {plain.__name__}"
    if agrees(name, lambda: trial(twin()), trial(plain), tolerance_of(dtype)):
        return twin()
    return plain
