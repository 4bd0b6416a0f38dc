"""Linear layers in fp32. `products.plain_product` defines their results."""

import torch
from torch import Tensor
from torch.nn import functional

from qe_ray.engine.native.compiler import Kernel
from qe_ray.engine.native.language import LANES, Code, Pointer, Value
from qe_ray.engine.native.sums import Panel
from qe_ray.engine.native.tiles import run_in_tiles, sums_of_task
from qe_ray.engine.products import Linear


def layer(weight: Tensor, bias: Tensor | None, gelu: bool) -> Linear:
    outputs, inputs = weight.shape
    if missing := -outputs % LANES:
        weight = functional.pad(weight, (0, 0, 0, missing))
    panels = weight.unflatten(0, (-1, LANES)).transpose(1, 2).contiguous()
    biases = None if bias is None else functional.pad(bias, (0, missing))
    panel = Panel(LANES, inputs, torch.float32)

    def multiply(x: Tensor) -> Tensor:
        if x.shape[1:] != (inputs,):
            raise ValueError(f"This layer takes rows of {inputs} values, not a tensor of shape {tuple(x.shape)}.")
        result = run_in_tiles(_multiply, x.contiguous(), panels, biases, panel=panel)
        if missing:
            result = result[:, :outputs].contiguous()
        return torch.ops.aten.gelu_(result) if gelu else result

    return multiply


@Kernel
def _multiply(
    code: Code,
    x: Pointer,
    weights: Pointer,
    result: Pointer,
    rows: Value,
    task_rows: Value,
    panels: Value,
    biases: Pointer | None,
    panel: Panel,
) -> None:
    for row, column, sums in sums_of_task(code, x, weights, rows, task_rows, panels, panel):
        result[row * panels * panel.outputs + column] = sums if biases is None else sums + biases[column]
