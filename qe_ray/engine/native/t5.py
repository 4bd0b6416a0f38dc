"""T5's norm and its gated GELU, each in one visit to a row. `t5_steps` defines their results."""

import math

import torch
from torch import Tensor

from qe_ray.engine.native.compiler import Kernel
from qe_ray.engine.native.functions import power_of_two, row_sum, row_tasks, rows_of_task
from qe_ray.engine.native.language import LANES, Code, Pointer, Value, require_whole_vectors
from qe_ray.engine.native.memory import empty

# The tanh form of GELU is x / (1 + 2^-z), where z is _SLOPE * (x + _CUBIC * x³).
_SLOPE = 2 * math.sqrt(2 / math.pi) * math.log2(math.e)
_CUBIC = 0.044715


def add_and_rms_norm(
    residual: Tensor, update: Tensor, weight: Tensor, eps: float, dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    rows, width = residual.shape
    require_whole_vectors(width)
    total, normed = empty(rows, width), empty(rows, width, dtype=dtype)
    _add_and_rms_norm(row_tasks(rows), residual, update, weight, total, normed, rows, width=width, eps=eps)
    return total, normed


def gate(rows: Tensor) -> Tensor:
    width = rows.shape[1] // 2
    require_whole_vectors(width)
    gated = empty(len(rows), width, dtype=rows.dtype)
    _gate(row_tasks(len(rows)), rows, gated, len(rows), width=width)
    return gated


@Kernel
def _add_and_rms_norm(
    code: Code,
    residual: Pointer,
    update: Pointer,
    weight: Pointer,
    total: Pointer,
    normed: Pointer,
    rows: Value,
    width: int,
    eps: float,
) -> None:
    def normalise(start: Value) -> None:
        def add_and_square(column: Value) -> Value:
            total[start + column] = value = residual[start + column] + update[start + column]
            return value * value

        scale = 1.0 / (row_sum(code, width, add_and_square) / float(width) + eps).sqrt()
        for column in code.range(0, width, LANES):
            normed[start + column] = total[start + column] * scale * weight[column]

    for row in rows_of_task(code, rows):
        normalise(row * width)


@Kernel
def _gate(code: Code, halves: Pointer, gated: Pointer, rows: Value, width: int) -> None:
    for row in rows_of_task(code, rows):
        gates = halves + row * (2 * width)
        for column in code.range(0, width, LANES):
            x = gates[column]
            power = power_of_two(abs(x) * (x * x * (-_SLOPE * _CUBIC) - _SLOPE))  # 2^-|z|, which cannot overflow
            share = (x < 0.0).choose(power, 1.0) / (power + 1.0)
            gated[row * width + column] = x * share * gates[width + column]
