"""numba kernels that are only loaded once there is enough work to pay for it.

Importing numba and loading a cached kernel takes half a second, and the first compilation several
seconds. Until a process has done a fraction of that in work, the same functions run as plain Python.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

F = TypeVar("F", bound=Callable[..., Any])

_steps_left = 200_000  # each about a microsecond of Python
_unregistered: list[Callable[..., Any]] = []
_lock = threading.Lock()


def subroutine(function: F) -> F:
    """Marks a function that kernels call."""
    _unregistered.append(function)
    return function


class Kernel:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._compiled: Any = None

    def sized(self, steps: int) -> Callable[..., Any]:
        """The function to call for about this many steps of work."""
        global _steps_left
        _steps_left -= steps
        if _steps_left >= 0 and "numba" not in sys.modules:
            return np.errstate(all="ignore")(self._function)
        with _lock:
            from numba import njit
            from numba.extending import register_jitable

            while _unregistered:
                register_jitable(_unregistered.pop())
            if self._compiled is None:
                self._compiled = njit(cache=True, nogil=True, error_model="numpy")(self._function)
            return self._compiled
