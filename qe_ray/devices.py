"""What this process may compute on."""

import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from qe_ray.errors import UserError
from qe_ray.options import DEVICES, choose

_GPU_DRIVERS = ("/dev/nvidiactl", "/dev/dxg", "/dev/kfd")  # NVIDIA, WSL, ROCm


def gpu_count() -> int:
    """Obeys CUDA_VISIBLE_DEVICES. Imports torch only where a driver is present."""
    if sys.platform != "win32" and not any(Path(driver).exists() for driver in _GPU_DRIVERS):
        return 0
    import torch

    return torch.cuda.device_count()


def cpu_count() -> int:
    """The CPUs of the process's affinity, within its Slurm allocation and its container's quota."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    allocated = os.environ.get("SLURM_CPUS_PER_TASK") or os.environ.get("SLURM_CPUS_ON_NODE")
    quota_file = Path("/sys/fs/cgroup/cpu.max")
    quota, period = quota_file.read_text().split() if quota_file.exists() else ("max", "1")
    return min(count, int(allocated or count), count if quota == "max" else -(-int(quota) // int(period)))


def local_device(requested: str) -> str:
    if choose("device", requested, DEVICES) == "cpu":
        return "cpu"
    if gpu_count():
        return "cuda"
    if requested == "cuda":
        raise UserError(
            "--device cuda was asked for, but torch sees no GPU on this machine. "
            "Use --device cpu, or --address to run on a cluster that has one."
        )
    return "cpu"


@contextmanager
def loading_on(device: str, model_name: str, precision: str) -> Iterator[None]:
    """Around the loading of a model: explains a GPU that torch cannot run on, or that is too small."""
    if device != "cuda":
        yield
        return
    import torch

    try:
        _require_working_gpu()
        yield
    except torch.OutOfMemoryError as error:
        smaller = "--precision bf16, which halves the model, " if precision == "fp32" else ""
        raise UserError(
            f"{model_name} does not fit in the GPU's free memory in {precision}. `nvidia-smi` shows whether another "
            f"process holds some of it. Otherwise use {smaller}a larger GPU, or --device cpu."
        ) from error


def _require_working_gpu() -> None:
    """torch counts GPUs by asking the driver, so it also counts those that its build cannot use."""
    import torch

    try:
        torch.ones(8, device="cuda").sum().item()
    except torch.OutOfMemoryError:
        raise
    except (RuntimeError, AssertionError, torch.cuda.DeferredCudaCallError) as error:
        reason = str(error).strip().partition("\n")[0]
        older_build = "pip install --force-reinstall torch --index-url https://download.pytorch.org/whl/cu126"
        if "no kernel image" in reason:
            advice = f"This build has no kernels for it. For a GPU as old as the V100, run `{older_build}`"
        elif "too old" in reason or "driver version is insufficient" in reason:
            reason = "the NVIDIA driver is too old for this build"
            advice = f"Update the driver, or install a build for an older one with `{older_build}`"
        elif "out of memory" in reason:
            advice = "Other processes hold all of its memory, and `nvidia-smi` names them. Choose a free GPU"
        else:
            advice = "Check with `nvidia-smi` that the GPU works, and that torch is a build for CUDA"
        raise UserError(
            f"torch {torch.__version__} cannot run on this machine's GPU ({reason}). {advice}, or use --device cpu."
        ) from error


def device_name(device: str) -> str:
    if not (torch := sys.modules.get("torch")):
        return device.upper()
    if device == "cuda" and torch.cuda.is_available():
        return str(torch.cuda.get_device_name())
    return f"{torch.cpu.get_capabilities().get('cpu_name') or 'CPU'}, {torch.get_num_threads()} threads"


def use_threads(count: int) -> None:
    """Overrides what the process inherited: `ray up` and many shells export OMP_NUM_THREADS=1."""
    for library in ("OMP", "MKL", "RAYON"):
        os.environ[f"{library}_NUM_THREADS"] = str(count)
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(count)


def release_memory() -> None:
    """Gives the device back what a model that is gone had reserved."""
    gc.collect()
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        torch.cuda.empty_cache()
