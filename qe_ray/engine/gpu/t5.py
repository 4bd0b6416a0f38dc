"""What a T5 does between its products, each in one kernel. See the module `t5_steps`."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from qe_ray.engine.gpu import LAUNCH_OPTIONS
from qe_ray.engine.gpu.norm import add_and_norm

_COLUMNS = 1024


def add_and_rms_norm(
    residual: Tensor, update: Tensor, weight: Tensor, eps: float, dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    return add_and_norm(residual, update, weight, None, eps, True, dtype)


def gate(rows: Tensor) -> Tensor:
    width = rows.shape[1] // 2
    gated = rows.new_empty(len(rows), width)
    kernel[(len(rows), triton.cdiv(width, _COLUMNS))](rows.contiguous(), gated, width, _COLUMNS, **LAUNCH_OPTIONS)
    return gated


@triton.jit
def kernel(rows, gated, width: tl.constexpr, block: tl.constexpr):  # type: ignore[no-untyped-def]
    """Some columns of one row. GELU in tanh's approximation is x times the sigmoid of twice tanh's argument."""
    row, columns = tl.program_id(0).to(tl.int64), tl.program_id(1) * block + tl.arange(0, block)
    inside = columns < width
    gates = tl.load(rows + 2 * row * width + columns, inside).to(tl.float32)
    values = tl.load(rows + (2 * row + 1) * width + columns, inside).to(tl.float32)
    gelu = gates * tl.sigmoid(1.5957691216057308 * (gates + 0.044715 * gates * gates * gates))
    tl.store(gated + row * width + columns, (gelu * values).to(gated.dtype.element_ty), inside)
