"""Products of rounded rows and weights. `int8.products.float_product` defines their results."""

from __future__ import annotations

from itertools import chain
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from qe_ray.engine.int8.rounding import Rounded
from qe_ray.engine.native import functions
from qe_ray.engine.native.compiler import Kernel, features
from qe_ray.engine.native.functions import row_tasks, rows_of_task
from qe_ray.engine.native.language import LANES, Code, Pointer, Value, Variable, require_whole_vectors
from qe_ray.engine.native.memory import empty
from qe_ray.engine.native.sums import Panel, pair_rows, row_of_zeros, sums_of_zeros, tile_sums

if TYPE_CHECKING:
    from qe_ray.engine.int8.products import Layer, RoundedWeights

_TASKS_PER_THREAD = 8  # at least, so that none waits long for the last


def layer(weights: RoundedWeights, gelu: bool, paired: bool) -> Layer:
    """The module `sums` says what a paired product is."""
    if paired and not features().get("avx512vnni"):
        raise NotImplementedError("Without AVX-512 VNNI, a product has no adders to spare.")
    panels, groups, width, _ = weights.panels.shape
    require_whole_vectors(width)
    tile_size = _tile_size()
    panel = Panel(width, groups, weights.panels.dtype == torch.int8, groups - groups % 3 if paired else 0)
    matrix, offsets = weights.panels.view(torch.int32), torch.empty(panels * width, dtype=torch.int32)
    zeros = row_of_zeros(panel)
    sums_of_zeros(panels, zeros, matrix, offsets, panel=panel)

    def multiply(x: Rounded) -> Tensor:
        rows, codes, row_terms = x.codes.shape[0], x.codes.view(torch.int32), None
        if paired:
            unpaired, codes, row_terms = codes, empty(rows, groups, dtype=torch.int32), torch.empty_like(x.centres)
            pair_rows(row_tasks(rows), unpaired, zeros, codes, row_terms, rows, panel=panel)
        result = empty(rows, panels * width)
        # A task is one panel, for all rows unless that would leave threads idle.
        parts = -(-_TASKS_PER_THREAD * torch.get_num_threads() // panels)
        task_rows = -(-rows // (parts * tile_size)) * tile_size
        operands = (codes, row_terms, matrix, offsets)
        scaling = (x.steps, x.centres, weights.steps, weights.biases)
        arguments = (*operands, result, rows, task_rows, panels, *scaling)
        _multiply(panels * parts, *arguments, scratch=tile_size * width, panel=panel, gelu=gelu)
        return result

    return multiply


def _tile_size() -> int:
    """The rows that are multiplied together. Each has two registers of sums, and the operands need some too."""
    return 8 if features().get("avx512f") else 4


@Kernel
def _multiply(
    code: Code,
    codes: Pointer,
    row_terms: Pointer | None,
    weights: Pointer,
    offsets: Pointer,
    result: Pointer,
    rows: Value,
    task_rows: Value,
    panels: Value,
    *scaling: Pointer,
    panel: Panel,
    gelu: bool,
) -> None:
    outputs, panel_size = panels * panel.outputs, panel.outputs * panel.groups
    first_column, first_row = code.task % panels * panel.outputs, code.task // panels * task_rows
    weights += first_column * panel.groups
    tile_size = _tile_size()
    upcoming = Variable(code.threads * panel_size)
    pace = (panel_size * tile_size // panel.steps + task_rows) // task_rows

    def prefetch() -> None:
        """The weights come from main memory, so the panel of this thread's next task is fetched during this one."""
        weights.prefetch(upcoming.value)
        upcoming.value += pace

    for tile in code.range(first_row, (first_row + task_rows).at_most(rows), tile_size):
        tile_rows = [(tile + row).at_most(rows - 1) for row in range(tile_size)]  # the last row repeats as padding
        sums = tile_sums([codes + row * panel.groups for row in tile_rows], weights, panel, prefetch)
        # A loop over stored sums is as fast as finishing each in its register, and compiles several times faster.
        stored = code.scratch.viewed_as(torch.int32)
        for number, total in enumerate(chain.from_iterable(sums)):
            stored[number * LANES] = total
        for row in code.range(tile, (tile + tile_size).at_most(rows)):
            for lane in range(0, panel.outputs, LANES):
                column = first_column + lane
                total = stored[(row - tile) * panel.outputs + lane] - offsets[column]
                if row_terms is not None:
                    total -= row_terms.item(row).spread()
                result[row * outputs + column] = _scaled(total.to_floats(), row, column, outputs, gelu, *scaling)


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
