"""A residual sum, a layer norm and a cast in one visit to each row."""

import torch
from torch import Tensor

from qe_ray.engine.native.compiler import Kernel
from qe_ray.engine.native.functions import row_sum, row_tasks, rows_of_task
from qe_ray.engine.native.language import LANES, Code, Pointer, Value, require_whole_vectors
from qe_ray.engine.native.memory import empty


def add_and_norm(
    residual: Tensor, update: Tensor, weight: Tensor, bias: Tensor, eps: float, pre_norm: bool, dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    """See `norms.add_and_norm`."""
    rows, width = residual.shape
    require_whole_vectors(width)
    hidden = empty(rows, width)
    operand = empty(rows, width, dtype=dtype) if pre_norm or dtype != torch.float32 else hidden
    tensors = (residual, update, weight, bias, hidden, operand)
    _add_and_norm(row_tasks(rows), *tensors, rows, width=width, eps=eps, pre_norm=pre_norm)
    return hidden, operand


@Kernel
def _add_and_norm(
    code: Code,
    residual: Pointer,
    update: Pointer,
    weight: Pointer,
    bias: Pointer,
    hidden: Pointer,
    operand: Pointer,
    rows: Value,
    width: int,
    eps: float,
    pre_norm: bool,
) -> None:
    def normalise(start: Value) -> None:
        total = hidden + start
        for column in code.range(0, width, LANES):
            total[column] = residual[start + column] + update[start + column]
        mean = row_sum(code, width, lambda column: total[column]) / float(width)
        variance = row_sum(code, width, lambda column: (total[column] - mean) * (total[column] - mean)) / float(width)
        scale = 1.0 / (variance + eps).sqrt()
        for column in code.range(0, width, LANES):
            operand[start + column] = normed = (total[column] - mean) * scale * weight[column] + bias[column]
            if not pre_norm:
                total[column] = normed

    for row in rows_of_task(code, rows):
        normalise(row * width)
