"""numba kernels that are only compiled where there is enough work to pay for it.

Importing numba and loading a cached kernel takes half a second, and the first compilation several seconds. A call
with less work than that runs the same function as plain Python.
"""

import threading
from collections.abc import Callable
from typing import Any

import numpy as np

_MOST_PYTHON_STEPS = 200_000  # each takes about a microsecond
_unregistered: list[Callable[..., Any]] = []
_lock = threading.Lock()


def worth_compiling(steps: int) -> bool:
    return steps > _MOST_PYTHON_STEPS


def subroutine[F: Callable[..., Any]](function: F) -> F:
    """Marks a function that kernels call."""
    _unregistered.append(function)
    return function


class Kernel:
    """A function of arrays that can run as plain Python or compiled by numba."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._compiled: Any = None

    def sized(self, steps: int, compiled: bool = False) -> Callable[..., Any]:
        """The function to call for about this many steps of work.

        A caller that makes many small calls passes `compiled` if they add up to enough.
        """
        if not (compiled or worth_compiling(steps)):
            return np.errstate(all="ignore")(self._function)
        with _lock:
            from numba import njit
            from numba.extending import register_jitable

            while _unregistered:
                register_jitable(_unregistered.pop())
            if self._compiled is None:
                self._compiled = njit(cache=True, nogil=True, error_model="numpy")(self._function)
            return self._compiled
