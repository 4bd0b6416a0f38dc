"""Where a model runs, on how many actors, and in units of what size. Needs no running Ray."""

import os
import sys
from dataclasses import dataclass

import psutil

from qe_ray.devices import cpu_count, gpu_count, local_device
from qe_ray.errors import UserError
from qe_ray.formatting import counted
from qe_ray.models.protocol import Model
from qe_ray.options import JobOptions
from qe_ray.scoring.ray_internals import caller_started_ray, caller_uses_ray_client

_UNIT_SECONDS, _UNIT_BYTES, _SMALLEST_UNIT_BYTES = 10, 16 << 20, 4096
_DRIVER_SECONDS = 30


@dataclass(frozen=True)
class Pool:
    """The actors of one model."""

    actors: int
    threads: int  # of each
    grows: bool = False  # with the cluster


def cluster_address(options: JobOptions) -> str | None:
    """None on one machine. A caller's Ray is a cluster unless the caller's process started it."""
    ray = sys.modules.get("ray")
    address = options.address or os.environ.get("RAY_ADDRESS")
    if ray and caller_uses_ray_client():
        address = "ray://, which this process is connected to,"  # it is refused below
    elif ray and ray.is_initialized():
        return None if caller_started_ray() else "the caller's cluster"
    if address and address.startswith(("ray://", "http://", "https://")):
        raise UserError(
            f"{address} is not the address of a Ray node. Send the command to the cluster with `ray job submit`, "
            "or run it on the head with --address auto."
        )
    return None if address == "local" else address


def job_device(requested: str, options: JobOptions) -> str:
    """On a cluster, `auto` always means GPUs, since they may be yet to start."""
    if cluster_address(options):
        return "cpu" if requested == "cpu" else "cuda"
    device = local_device(requested)
    if device == "cuda" and (options.actors or 0) > gpu_count():
        raise UserError(
            f"--actors {options.actors} needs a GPU for each, and this machine has "
            f"{counted(gpu_count(), 'GPU')}. Leave --actors out, or use --address."
        )
    return device


def local_pool(model: Model, actors: int | None, cpus: int | None = None) -> Pool:
    cpus = cpus or cpu_count()
    if actors is None and model.device == "cuda":
        local_device("cuda")  # refuses a machine without a GPU
        actors = gpu_count()
    if actors is None:
        model_bytes = sum(path.stat().st_size for path in model.files.values()) + (1 << 30)
        actors = max(1, min(cpus // model.threads, psutil.virtual_memory().total // 2 // model_bytes))
    return Pool(actors, max(1, cpus // actors))


def _bytes_per_second(model: Model, threads: int) -> float:
    return model.bytes_per_second * (1 if model.device == "cuda" else min(threads, model.threads))


def fits_in_driver(model: Model, options: JobOptions, text_bytes: float) -> bool:
    """Starting Ray takes some ten seconds, which small work does not win back."""
    if options.actors or cluster_address(options):
        return False
    return text_bytes / _bytes_per_second(model, cpu_count()) <= _DRIVER_SECONDS


def unit_bytes(model: Model, pool: Pool, text_bytes: float) -> int:
    """A unit holds about ten seconds of work, so that a crash loses little, or less if an actor would get few units."""
    actors = max(pool.actors, 8) if pool.grows else pool.actors
    shared = text_bytes / (8 * actors) if actors > 1 else _UNIT_BYTES
    timed = _UNIT_SECONDS * _bytes_per_second(model, pool.threads)
    return int(max(min(timed, shared, _UNIT_BYTES), min(_SMALLEST_UNIT_BYTES, timed * 4), 1))
