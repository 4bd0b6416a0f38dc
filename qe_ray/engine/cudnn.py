"""Keeps torch from choosing cuDNN's attention, as it would on an H100 or a B200.

That builds a plan for each new shape, which takes some 40 ms, and few of our calls share a shape. On a B200 it can
also be wrong for a single query (PyTorch's issue 193893).
"""

import threading
from contextlib import ContextDecorator

import torch


class _WithoutCudnn(ContextDecorator):
    """The switch is the whole process's, so the last thread to leave sets it back. torch's `sdpa_kernel` would not."""

    def __init__(self) -> None:
        self._lock, self._callers, self._was_enabled = threading.Lock(), 0, True

    def __enter__(self) -> None:
        with self._lock:
            if not self._callers:
                self._was_enabled = torch.backends.cuda.cudnn_sdp_enabled()
                torch.backends.cuda.enable_cudnn_sdp(False)
            self._callers += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._callers -= 1
            if not self._callers:
                torch.backends.cuda.enable_cudnn_sdp(self._was_enabled)


without_cudnn = _WithoutCudnn()
