"""Products of rounded rows and weights. `int8.products.float_product` defines their results."""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from qe_ray.engine.int8.rounding import Rounded
from qe_ray.engine.native import functions
from qe_ray.engine.native.compiler import Kernel, features
from qe_ray.engine.native.functions import row_tasks, rows_of_task
from qe_ray.engine.native.language import LANES, WORDS, Code, Pointer, Value, Variable, require_whole_vectors
from qe_ray.engine.native.memory import empty

if TYPE_CHECKING:
    from qe_ray.engine.int8.products import RoundedWeights

_TILE_ROWS = 6  # with a panel's 4 vectors, 24 sums, which leave AVX-512 just enough registers for the operands
_TASKS_PER_THREAD = 8  # at least, so that none waits long for the last


def multiply(x: Rounded, weights: RoundedWeights, gelu: bool) -> Tensor:
    """With AVX-512 VNNI, whose one instruction adds four products of bytes to each of 16 exact sums."""
    if not features().get("avx512vnni"):
        raise NotImplementedError("This processor lacks AVX-512 VNNI.")
    panels, groups, panel, _ = weights.panels.shape
    require_whole_vectors(panel)
    rows = len(x.codes)
    result = empty(rows, panels * panel, dtype=torch.float32)
    # A task is one panel, for all rows unless that would leave threads idle.
    parts = -(-_TASKS_PER_THREAD * torch.get_num_threads() // panels)
    task_rows = -(-rows // (parts * _TILE_ROWS)) * _TILE_ROWS
    operands = (x.codes, weights.panels, weights.offsets)
    scaling = (x.steps, x.centres, weights.steps, weights.biases)
    _multiply(panels * parts, *operands, result, rows, task_rows, panels, groups, *scaling, panel=panel, gelu=gelu)
    return result


@Kernel
def _multiply(
    code: Code,
    x: Pointer,
    weights: Pointer,
    offsets: Pointer,
    result: Pointer,
    rows: Value,
    task_rows: Value,
    panels: Value,
    groups: Value,
    *scaling: Pointer,
    panel: int,
    gelu: bool,
) -> None:
    outputs, first_column, first_row = panels * panel, code.task % panels * panel, code.task // panels * task_rows
    x, weights = x.viewed_as(torch.int32), weights.viewed_as(torch.int32) + first_column * groups
    # The weights come from main memory, so the panel of this thread's next task is fetched during this one.
    upcoming, pace = weights + code.threads * panel * groups, (panel * _TILE_ROWS - 1 + task_rows) // task_rows
    columns = range(0, panel, LANES)
    for tile in code.range(first_row, (first_row + task_rows).at_most(rows), _TILE_ROWS):
        tile_rows = [(tile + row).at_most(rows - 1) for row in range(_TILE_ROWS)]  # the last row repeats as padding
        sums = [[Variable(0 - offsets[first_column + column]) for column in columns] for _ in tile_rows]
        for group in code.range(0, groups):
            upcoming.prefetch(((tile - first_row) // _TILE_ROWS * groups + group) * pace)
            vectors = [weights[group * panel + column] for column in columns]
            for row, row_sums in zip(tile_rows, sums, strict=True):
                four_codes = x.item(row * groups + group).spread()
                for total, vector in zip(row_sums, vectors, strict=True):
                    total.value = code.intrinsic("llvm.x86.avx512.vpdpbusd.512", WORDS, total.value, four_codes, vector)
        for row, row_sums in zip(tile_rows, sums, strict=True):
            for column, total in zip(columns, row_sums, strict=True):
                scaled = _scaled(total.value.to_floats(), row, first_column + column, outputs, gelu, *scaling)
                result[row * outputs + first_column + column] = scaled


def finish(sums: Tensor, x: Rounded, weights: RoundedWeights, gelu: bool) -> Tensor:
    """Turns the sums of another library's product into the layer's output, in place."""
    rows, outputs = sums.shape
    require_whole_vectors(outputs)
    _finish(row_tasks(rows), sums, rows, outputs, x.steps, x.centres, weights.steps, weights.biases, gelu=gelu)
    return sums


@Kernel
def _finish(code: Code, sums: Pointer, rows: Value, outputs: Value, *scaling: Pointer, gelu: bool) -> None:
    for row in rows_of_task(code, rows):
        for column in code.range(0, outputs, LANES):
            sums[row * outputs + column] = _scaled(sums[row * outputs + column], row, column, outputs, gelu, *scaling)


def _scaled(sums: Value, row: Value, column: Value, outputs: Value, gelu: bool, *scaling: Pointer) -> Value:
    row_steps, centres, column_steps, biases = scaling
    bias = biases[sums.code.integer(centres.item(row)) * outputs + column]
    result = sums * column_steps[column] * row_steps.item(row).spread() + bias
    return functions.gelu(result) if gelu else result
