"""Products of rounded rows and weights. `int8.products.float_product` defines their results."""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from qe_ray.engine.int8.rounding import Rounded, bits_in_a_byte
from qe_ray.engine.native import functions
from qe_ray.engine.native.compiler import Kernel, features
from qe_ray.engine.native.functions import row_tasks, rows_of_task
from qe_ray.engine.native.language import LANES, Code, Pointer, Value, require_whole_vectors
from qe_ray.engine.native.memory import empty
from qe_ray.engine.native.sums import Panel, pair_rows, row_of_zeros, sums_of_zeros
from qe_ray.engine.native.tiles import run_in_tiles, sums_of_task

if TYPE_CHECKING:
    from qe_ray.engine.int8.products import Layer, RoundedWeights


def layer(weights: RoundedWeights, gelu: bool, paired: bool) -> Layer:
    """The module `sums` says what paired and doubled groups are."""
    if paired and not features().get("avx512vnni"):
        raise NotImplementedError("Without AVX-512 VNNI, a product has no adders to spare.")
    panels, groups, width, _ = weights.panels.shape
    require_whole_vectors(width)
    panel = Panel(width, groups, weights.panels.dtype)
    if paired:
        panel = panel._replace(paired_groups=groups - groups % 3)
    elif panel.has_bytes and bits_in_a_byte() == 7:
        panel = panel._replace(doubled_groups=groups - groups % 2)
    matrix, offsets = weights.panels.view(torch.int32), torch.empty(panels * width, dtype=torch.int32)
    zeros = row_of_zeros(panel)
    sums_of_zeros(panels, zeros, matrix, offsets, panel=panel)

    def multiply(x: Rounded) -> Tensor:
        rows, codes, row_terms = x.codes.shape[0], x.codes.view(torch.int32), None
        if paired:
            unpaired, codes, row_terms = codes, empty(rows, groups, dtype=torch.int32), torch.empty_like(x.centres)
            pair_rows(row_tasks(rows), unpaired, zeros, codes, row_terms, rows, panel=panel)
        scaling = (x.steps, x.centres, weights.steps, weights.biases)
        return run_in_tiles(_multiply, codes, matrix, row_terms, offsets, *scaling, panel=panel, gelu=gelu)

    return multiply


@Kernel
def _multiply(
    code: Code,
    codes: Pointer,
    weights: Pointer,
    result: Pointer,
    rows: Value,
    task_rows: Value,
    panels: Value,
    row_terms: Pointer | None,
    offsets: Pointer,
    *scaling: Pointer,
    panel: Panel,
    gelu: bool,
) -> None:
    outputs = panels * panel.outputs
    for row, column, sums in sums_of_task(code, codes, weights, rows, task_rows, panels, panel):
        total = sums - offsets[column]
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
