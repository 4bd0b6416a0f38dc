"""Rows laid out group by group, as the kernels take them."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl

from qe_ray.devices import cpu_count

_STEPS_WORTH_A_THREAD = 100_000


def sort_within_groups(groups: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The order by group and then by value, and the bounds of the groups in that order."""
    if not groups.any():  # there is only one, and NumPy sorts a single column much faster
        return np.argsort(values), np.array([0, len(values)])
    rows = pl.DataFrame({"group": groups, "value": values})
    order = rows.select(pl.arg_sort_by("group", "value", maintain_order=True)).to_series().to_numpy().astype(np.int64)
    starts = np.flatnonzero(np.diff(groups[order])) + 1
    return order, np.concatenate([[0], starts, [len(order)]]).astype(np.int64)


def over_groups(kernel: Callable[[int, int], object], bounds: np.ndarray, steps_per_row: int) -> None:
    """Calls `kernel(first, stop)` on runs of groups, in parallel if the work is large.

    Plain threads around kernels that release the GIL: numba's own thread pools are slow to load, and
    clash with torch's and with forks.
    """
    threads = max(1, min(cpu_count(), int(bounds[-1]) * steps_per_row // _STEPS_WORTH_A_THREAD))
    cuts = np.searchsorted(bounds, np.linspace(0, bounds[-1], threads + 1)).tolist()
    if threads == 1:
        kernel(0, len(bounds) - 1)
        return
    with ThreadPoolExecutor(threads - 1) as pool:
        others = pool.map(kernel, cuts[1:-1], cuts[2:])
        kernel(cuts[0], cuts[1])
        list(others)
