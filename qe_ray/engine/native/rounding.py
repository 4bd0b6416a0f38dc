"""Centres, rotates and rounds a row in one visit. `int8.rounding.round_rows` defines the result."""

from collections.abc import Callable
from functools import reduce

import torch
from torch import Tensor

from qe_ray.engine.int8.rounding import TELLING_CHANNELS, ZERO, Rounded, code_type, largest_code, rotation_size
from qe_ray.engine.native.compiler import Kernel
from qe_ray.engine.native.functions import ROUNDER, row_sum, row_tasks, rows_of_task
from qe_ray.engine.native.language import LANES, WORDS, Code, Pointer, Value, Variable, require_whole_vectors
from qe_ray.engine.native.memory import empty

_RADIX = 16  # vectors that are rotated in registers at a time


def round_rows(rows: Tensor, centres: Tensor, factors: Tensor, bits: int) -> Rounded:
    count, width = rows.shape
    require_whole_vectors(width)
    rounded = Rounded(
        empty(count, width, dtype=code_type(bits)),
        empty(count, dtype=torch.float32),
        empty(count, dtype=torch.int32),
    )
    _round_rows(
        row_tasks(count), rows, centres, factors, *rounded, count, largest_code(bits), scratch=width, width=width
    )
    return rounded


@Kernel
def _round_rows(
    code: Code,
    rows: Pointer,
    centres: Pointer,
    factors: Pointer,
    codes: Pointer,
    steps: Pointer,
    chosen: Pointer,
    count: Value,
    limit: Value,
    width: int,
) -> None:
    def round_row(row: Value) -> None:
        x, rotated = rows + row * width, code.scratch

        def difference_of_squares(column: Value) -> Value:
            usual, first = ((x[column] - centres[start + column]) * factors[column] for start in (0, width))
            return (first - usual) * (first + usual)

        is_first = row_sum(code, min(width, TELLING_CHANNELS), difference_of_squares) < 0.0
        chosen.set_item(row, is_first.choose(code.constant(1, WORDS), 0))
        centre = centres + code.integer(chosen.item(row)) * width

        def scaled(column: Value) -> Value:
            x.prefetch(width + column)  # the next row, while this one is rotated
            return (x[column] - centre[column]) * factors[column]

        largest = _rotate(code, scaled, rotated, width)
        step = largest.at_least(1e-30) / code.in_each_lane(limit).to_floats()
        steps.set_item(row, step)
        inverse = 1.0 / step
        for column in code.range(0, width, LANES):
            codes[row * width + column] = (rotated[column] * inverse + (ROUNDER + ZERO)).viewed_as(WORDS)

    for row in rows_of_task(code, count):
        round_row(row)


def _rotate(code: Code, read: Callable[[Value], Value], result: Pointer, width: int) -> Value:
    """Writes the Walsh-Hadamard transform of a row, several stages in each pass, and gives its largest magnitude."""
    largest, stride = Variable(code.constant(0.0)), LANES
    while True:
        radix = min(_RADIX, rotation_size(width) // stride)
        is_last_pass = radix * stride == rotation_size(width)
        for block in code.range(0, width, radix * stride):
            for start in code.range(block, block + stride, LANES):
                columns = [start + number * stride for number in range(radix)]
                inputs = [_rotate_lanes(code, read(at)) if stride == LANES else result[at] for at in columns]
                outputs = _butterflies(inputs)
                for column, vector in zip(columns, outputs, strict=True):
                    result[column] = vector
                if is_last_pass:
                    largest.value = largest.value.at_least(reduce(Value.at_least, map(abs, outputs)))
        if is_last_pass:
            return largest.value.across(Value.at_least)
        stride *= radix


def _rotate_lanes(code: Code, vector: Value) -> Value:
    """The first four stages of the Walsh-Hadamard transform, which stay within a vector."""
    for distance in (1, 2, 4, 8):
        signs = code.constant([-1.0 if lane & distance else 1.0 for lane in range(LANES)])
        vector = vector * signs + vector.shuffled([lane ^ distance for lane in range(LANES)])
    return vector


def _butterflies(vectors: list[Value]) -> list[Value]:
    if len(vectors) == 1:
        return vectors
    half = len(vectors) // 2
    pairs = list(zip(_butterflies(vectors[:half]), _butterflies(vectors[half:]), strict=True))
    return [left + right for left, right in pairs] + [left - right for left, right in pairs]
