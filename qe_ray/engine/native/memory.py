"""Outputs for the kernels, in memory that is used again.

malloc hands freed blocks of this size back to the system, and faulting them in anew took up to a quarter of the time.
"""

import math
import threading
import weakref
from collections import defaultdict, deque

import numpy as np
import torch
from torch import Tensor

_CACHE_LINE = 64
_KEPT_OF_EACH_SIZE = 6
_SMALLEST_KEPT, _LARGEST_KEPT = 1 << 17, 1 << 26  # in bytes; malloc keeps smaller blocks itself


class _Spare(threading.local):
    """Each thread keeps its own blocks, which may still be in its core's cache."""

    def __init__(self) -> None:
        self.blocks: defaultdict[int, deque[np.ndarray]] = defaultdict(lambda: deque(maxlen=_KEPT_OF_EACH_SIZE))


_spare = _Spare()


def empty(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
    """Like `torch.empty`. Its memory becomes spare when the last view of it is gone."""
    size = math.prod(shape) * dtype.itemsize
    capacity = 1 << (size + _CACHE_LINE).bit_length()
    if not _SMALLEST_KEPT <= capacity <= _LARGEST_KEPT:
        return torch.empty(shape, dtype=dtype)
    spare = _spare.blocks[capacity]
    if spare:
        block = spare.pop()
    else:
        block = np.empty(capacity, np.uint8)
        block = block[-block.ctypes.data % _CACHE_LINE :]
    lent = block[:size]
    weakref.finalize(lent, spare.append, block)
    return torch.from_numpy(lent).view(dtype).view(shape)
