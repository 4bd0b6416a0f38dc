"""Fast kernels lean on private operators, compilers and particular hardware, so each is tried before it is used."""

import logging
from collections.abc import Callable
from importlib import import_module
from types import ModuleType

import torch
from torch import Tensor

_log = logging.getLogger(__name__)


def kernel_module(device: torch.device, name: str) -> ModuleType:
    """The engine's own kernels for this device. Each package needs a compiler, so it is imported on demand."""
    return import_module(f"qe_ray.engine.{'native' if device.type == 'cpu' else 'gpu'}.{name}")


def agrees(name: str, attempt: Callable[[], Tensor], expected: Tensor, tolerance: float) -> bool:
    """Whether `attempt` runs and comes within `tolerance` of plain torch's result. The debug log says why not."""
    try:
        result = attempt()
        if result.shape == expected.shape and torch.allclose(result, expected, rtol=0, atol=tolerance):
            return True
        _log.debug("%s is not used, because its result differs from plain torch's.", name)
    except Exception:
        _log.debug("%s is not used, because it failed.", name, exc_info=True)
    return False


def tolerance_of(dtype: torch.dtype) -> float:
    """For results of about unit size: well above rounding, and well below any real fault."""
    return max(1e-4, 16 * torch.finfo(dtype).eps)


def random_values(*shape: int, device: torch.device | str = "cpu", dtype: torch.dtype = torch.float32) -> Tensor:
    """Standard normal values that depend on the shape alone, and leave torch's own generator as it is."""
    generator = torch.Generator().manual_seed(sum(shape))
    return torch.randn(shape, generator=generator, dtype=torch.float32).to(device, dtype)
