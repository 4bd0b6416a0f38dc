"""How a product is cut up. A task is one panel of weights for some rows, and a tile is a few of those rows."""

import math
from collections.abc import Iterator
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from qe_ray.engine.native.compiler import Argument, Kernel, features
from qe_ray.engine.native.language import LANES, Code, Pointer, Value, Variable
from qe_ray.engine.native.memory import empty
from qe_ray.engine.native.sums import Panel, tile_sums

_TASK_BYTES = 2 << 20  # of rows at most, so that they stay in the cache from one panel to the next
_TASKS_PER_THREAD = 8  # at least, so that none waits long for the last


def run_in_tiles(
    kernel: Kernel, x: Tensor, weights: Tensor, *others: Argument, panel: Panel, **constants: Any
) -> Tensor:
    """Gives the result of `kernel(code, x, weights, result, rows, task_rows, panels, *others)`."""
    rows, panels, tile_size = x.shape[0], weights.shape[0], _tile_size(panel)
    result = empty(rows, panels * panel.outputs)
    parts = math.ceil(max(_TASKS_PER_THREAD * torch.get_num_threads() / panels, x.nbytes / _TASK_BYTES))
    task_rows = max(1, math.ceil(rows / (parts * tile_size))) * tile_size
    arguments = (x, weights, result, rows, task_rows, panels, *others)
    kernel(panels * parts, *arguments, scratch=tile_size * panel.outputs, panel=panel, **constants)
    return result


def sums_of_task(
    code: Code, x: Pointer, weights: Pointer, rows: Value, task_rows: Value, panels: Value, panel: Panel
) -> Iterator[tuple[Value, Value, Value]]:
    """A loop over (row, column, the sums of the 16 outputs from that column on)."""
    panel_size = panel.outputs * panel.groups
    first_column, first_row = code.task % panels * panel.outputs, code.task // panels * task_rows
    weights += first_column * panel.groups
    tile_size = _tile_size(panel)
    upcoming = Variable(code.threads * panel_size)
    pace = (panel_size * tile_size // panel.steps + task_rows) // task_rows

    def prefetch() -> None:
        """The weights come from main memory, so the panel of this thread's next task is fetched during this one."""
        weights.prefetch(upcoming.value)
        upcoming.value += pace

    for tile in code.range(first_row, (first_row + task_rows).at_most(rows), tile_size):
        tile_rows = [(tile + row).at_most(rows - 1) for row in range(tile_size)]  # the last row repeats as padding
        sums = tile_sums([x + row * panel.groups for row in tile_rows], weights, panel, prefetch)
        # A loop over stored sums is as fast as finishing each in its register, and compiles several times faster.
        stored = code.scratch.viewed_as(weights.dtype)
        for number, total in enumerate(chain.from_iterable(sums)):
            stored[number * LANES] = total
        for row in code.range(tile, (tile + tile_size).at_most(rows)):
            for lane in range(0, panel.outputs, LANES):
                yield row, first_column + lane, stored[(row - tile) * panel.outputs + lane]


def _tile_size(panel: Panel) -> int:
    """The rows that are multiplied together. Each has two registers of sums, and the operands need some too."""
    if features().get("avx512f"):
        return 8
    if panel.dtype.is_floating_point:
        return 6
    return 3 if panel.doubled_groups else 4
