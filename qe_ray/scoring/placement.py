"""Where a job runs, on how many actors, and in units of what size. Needs no running Ray."""

from __future__ import annotations

import os
import sys
from dataclasses import dataclass

import psutil

from qe_ray.devices import cpu_count, gpu_count, local_device
from qe_ray.errors import UserError
from qe_ray.formatting import counted
from qe_ray.models.recipe import Recipe
from qe_ray.options import ScoreOptions

THREADS_PER_ACTOR = 8  # on CPUs: products scale well up to about here, and each actor holds a model

# Rough and low, in FLOP/s: they only size units and decide whether starting Ray is worth it.
_CPU_THREAD_SPEED, _GPU_HALF_SPEED, _GPU_FULL_SPEED = 6e10, 5e13, 1e13
_TOKENISER_SECONDS = 1e-6  # a token
_BYTES_PER_TOKEN = 4
_UNIT_SECONDS, _UNIT_BYTES, _SMALLEST_UNIT_BYTES = 10, 4 << 20, 4096
_DRIVER_SECONDS = 30


@dataclass(frozen=True)
class Pool:
    actors: int
    threads: int
    grows: bool = False  # with the cluster


def cluster_address(options: ScoreOptions) -> str | None:
    """None on one machine. A caller's Ray is a cluster unless the caller's process started it."""
    ray = sys.modules.get("ray")
    if ray and ray.is_initialized():
        node = ray._private.worker.global_worker.node
        return None if node and node.head else "the caller's cluster"
    address = options.address or os.environ.get("RAY_ADDRESS")
    if address and address.startswith(("ray://", "http://", "https://")):
        raise UserError(
            f"{address} is not the address of a Ray node. Send the command there with `ray job submit`, "
            "or run it on the head with --address auto."
        )
    return None if address == "local" else address


def make_recipe(options: ScoreOptions) -> Recipe:
    if cluster_address(options):
        device = "cpu" if options.device == "cpu" else "cuda"
    else:
        device = local_device(options.device)
        if device == "cuda" and (options.actors or 0) > gpu_count():
            raise UserError(
                f"--actors {options.actors} needs a GPU for each, and this machine has "
                f"{counted(gpu_count(), 'GPU')}. Leave --actors out, or use --address."
            )
    return Recipe.checked(
        options.model, options.engine, device, options.precision, options.use_reference, options.batch_tokens
    )


def local_pool(recipe: Recipe, actors: int | None, cpus: int | None = None) -> Pool:
    cpus = cpus or cpu_count()
    if actors is None and recipe.device == "cuda":
        actors = gpu_count()
    if actors is None:
        model_bytes = sum(path.stat().st_size for path in recipe.checkpoint.files.values()) + (1 << 30)
        actors = max(1, min(cpus // THREADS_PER_ACTOR, psutil.virtual_memory().total // 2 // model_bytes))
    return Pool(actors, max(1, cpus // actors))


def _bytes_per_second(recipe: Recipe, threads: int) -> float:
    settings = recipe.checkpoint.settings
    speed = _GPU_FULL_SPEED if recipe.precision == "fp32" else _GPU_HALF_SPEED
    speed = speed if recipe.device == "cuda" else _CPU_THREAD_SPEED * threads
    repeats = 2.5 if settings.joint and recipe.use_reference else 1
    return _BYTES_PER_TOKEN / (repeats * settings.encoder.flops_per_token / speed + _TOKENISER_SECONDS)


def fits_in_driver(recipe: Recipe, options: ScoreOptions, text_bytes: float) -> bool:
    """Starting Ray takes some ten seconds, which small work does not win back."""
    if options.actors or cluster_address(options):
        return False
    return text_bytes / _bytes_per_second(recipe, min(cpu_count(), THREADS_PER_ACTOR)) <= _DRIVER_SECONDS


def unit_bytes(recipe: Recipe, pool: Pool, text_bytes: float) -> int:
    """Some seconds of work, so that little is lost in a crash, and several units for each actor."""
    actors = max(pool.actors, 8) if pool.grows else pool.actors
    shared = text_bytes / (8 * actors) if actors > 1 else _UNIT_BYTES
    timed = _UNIT_SECONDS * _bytes_per_second(recipe, pool.threads)
    return int(max(min(timed, shared, _UNIT_BYTES), min(_SMALLEST_UNIT_BYTES, timed * 4)))
