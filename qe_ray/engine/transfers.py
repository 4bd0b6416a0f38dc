"""Copies between the host and a device that let a GPU go on with its work."""

import numpy as np
import torch
from torch import Tensor


def upload(values: np.ndarray, device: torch.device) -> Tensor:
    host = torch.from_numpy(values)
    return (host.pin_memory() if device.type == "cuda" else host).to(device, non_blocking=True)


class Download:
    """A tensor's copy on the host. Waiting for it does not wait for work that the device was given later."""

    def __init__(self, values: Tensor) -> None:
        self._copy = values.to("cpu", non_blocking=True)
        self._arrival = torch.cuda.current_stream().record_event() if values.is_cuda else None

    def result(self) -> np.ndarray:
        if self._arrival is not None:
            self._arrival.synchronize()
        return self._copy.numpy()
