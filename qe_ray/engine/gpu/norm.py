"""A residual sum, a layer norm and a cast in one kernel."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from qe_ray.engine.gpu import LAUNCH_OPTIONS


def add_and_norm(
    residual: Tensor,
    update: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    eps: float,
    pre_norm: bool,
    dtype: torch.dtype,
) -> tuple[Tensor, Tensor]:
    """See `norms.add_and_norm`. Without a bias it is an RMS norm, which does not centre either.

    In fp16, the stream of a post-norm encoder is the rounded operand itself, which halves the bytes that move.
    bf16 is too coarse for that, and the sums of a pre-norm encoder can overflow fp16.
    """
    rows, width = residual.shape
    operand = torch.empty_like(residual, dtype=dtype)
    hidden = torch.empty_like(residual, dtype=torch.float32) if pre_norm or dtype == torch.bfloat16 else None
    block = triton.next_power_of_2(width)
    tensors = (residual.contiguous(), update.contiguous(), weight, bias, hidden, operand)
    kernel[(rows,)](*tensors, eps, width, block, pre_norm, num_warps=min(max(block // 256, 1), 8), **LAUNCH_OPTIONS)
    return operand if hidden is None else hidden, operand


@triton.jit
def kernel(  # type: ignore[no-untyped-def]
    residual,
    update,
    weight,
    bias,
    hidden,
    operand,
    eps,
    width: tl.constexpr,
    block: tl.constexpr,
    pre_norm: tl.constexpr,
):
    """One row, which stays in registers."""
    columns = tl.arange(0, block)
    inside = columns < width
    places = tl.program_id(0).to(tl.int64) * width + columns
    total = tl.load(residual + places, inside, 0.0).to(tl.float32)
    total += tl.load(update + places, inside, 0.0).to(tl.float32)
    centred = total if bias is None else tl.where(inside, total - tl.sum(total, 0) / width, 0.0)
    scale = 1.0 / tl.sqrt(tl.sum(centred * centred, 0) / width + eps)
    normed = centred * scale * tl.load(weight + columns, inside)
    if bias is not None:
        normed += tl.load(bias + columns, inside)
    tl.store(operand + places, normed.to(operand.dtype.element_ty), inside)
    if pre_norm:
        tl.store(hidden + places, total, inside)
    elif hidden is not None:
        tl.store(hidden + places, normed, inside)
