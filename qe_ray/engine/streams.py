"""Runs one batch on each core, in place of spreading each batch over all of them.

A batch then stays in one core's caches, no core waits for another after each kernel, and none idles while Python runs.
"""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import torch


def side_by_side[T, U](compute: Callable[[T], U], batches: Sequence[T]) -> list[U]:
    return list(_single_threads(torch.get_num_threads()).map(torch.inference_mode()(compute), batches))


@cache
def _single_threads(count: int) -> ThreadPoolExecutor:
    """Threads in which torch and the native kernels start no others."""
    all_started = threading.Barrier(count)

    def keep_to_one_thread(_: int) -> None:
        torch.get_num_threads()  # torch sets a thread up at its first use, which would undo the next line
        torch.set_num_threads(1)
        all_started.wait()

    pool = ThreadPoolExecutor(count)
    list(pool.map(keep_to_one_thread, range(count)))
    torch.set_num_threads(count)  # threads that start later take the number that was set last
    return pool


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_single_threads.cache_clear)  # a child has none of these threads
