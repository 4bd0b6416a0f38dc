"""The step between two sublayers: add the last one's output to the residual stream, normalise, and cast."""

from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor
from torch.nn import functional

from qe_ray.engine.trial import agrees, kernel_module, random_values, tolerance_of

AddAndNorm = Callable[[Tensor, Tensor, Tensor, Tensor, float, bool, torch.dtype], tuple[Tensor, Tensor]]


def add_and_norm(
    residual: Tensor, update: Tensor, weight: Tensor, bias: Tensor, eps: float, pre_norm: bool, dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    """The new residual stream in fp32, and the normalised sum in `dtype` for the next product.

    The stream of a pre-norm encoder is the sum itself. That of a post-norm encoder is the normalised sum.
    """
    total = residual + update
    normed = functional.layer_norm(total, weight.shape, weight, bias, eps)
    return total if pre_norm else normed, normed.to(dtype)


@cache
def fastest_norm(device: torch.device, dtype: torch.dtype, width: int, eps: float, pre_norm: bool) -> AddAndNorm:
    residual, update = random_values(2, 19, width, device=device)
    weight, bias = random_values(2, width, device=device) / 2

    def outputs(function: AddAndNorm) -> Tensor:
        return torch.cat(function(residual, update.to(dtype), weight, bias, eps, pre_norm, dtype)).float()

    def fused() -> AddAndNorm:
        return kernel_module(device, "norm").add_and_norm

    if agrees("The fused norm", lambda: outputs(fused()), outputs(add_and_norm), tolerance_of(dtype)):
        return fused()
    return add_and_norm
