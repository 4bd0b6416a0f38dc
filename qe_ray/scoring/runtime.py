"""Joining a Ray, or starting a private one that listens on loopback and contacts nothing."""

from __future__ import annotations

import logging
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from unittest import mock

from qe_ray.console import say
from qe_ray.errors import UserError
from qe_ray.models.recipe import Recipe
from qe_ray.options import ScoreOptions
from qe_ray.scoring.placement import THREADS_PER_ACTOR, Pool, cluster_address, local_pool
from qe_ray.scoring.reaper import reaped

_ALWAYS = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0"}
_PRIVATE = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # binds to loopback, on Linux too
    "RAY_BACKEND_LOG_LEVEL": "fatal",
}
_OBJECT_STORE_BYTES = 512 << 20
_LONGEST_TEMP_FOLDER = 24  # Ray's socket paths must fit in 107 bytes


@contextmanager
def ray_session(recipe: Recipe, options: ScoreOptions) -> Iterator[Pool]:
    """A caller's Ray is used as it is, and left running."""
    address = cluster_address(options)
    with mock.patch.dict(os.environ, _ALWAYS):
        import ray

        if ray.is_initialized():
            cpus = int(ray.cluster_resources().get("CPU", 0))
            if address:
                yield _cluster_pool(recipe, options)
            else:
                yield _available(local_pool(recipe, options.actors, cpus), recipe, options)
        elif address:
            try:
                ray.init(address, log_to_driver=False, logging_level=logging.WARNING)
            except ConnectionError as error:
                raise UserError(f"No Ray cluster answers at {address} ({error}). Check --address.") from error
            try:
                yield _cluster_pool(recipe, options)
            finally:
                ray.shutdown()
        else:
            pool = local_pool(recipe, options.actors)
            with private_ray(pool.actors * pool.threads, pool.actors * (recipe.device == "cuda")):
                yield pool


@contextmanager
def private_ray(cpus: int, gpus: int) -> Iterator[None]:
    import ray
    from ray._private import node, ray_constants, worker

    parent = tempfile.gettempdir()
    parent = parent if len(parent) <= _LONGEST_TEMP_FOLDER or os.name == "nt" else "/tmp"
    with (
        tempfile.TemporaryDirectory(prefix="qe", dir=parent, ignore_cleanup_errors=True) as folder,
        mock.patch.dict(os.environ, _ALWAYS | _PRIVATE),
        mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),  # in case Ray was imported earlier
        mock.patch.object(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False),
        # Without a dashboard this process only probes cloud metadata addresses, and no switch stops it.
        mock.patch.object(node.Node, "start_api_server"),
    ):
        try:
            ray.init(
                "local",
                num_cpus=cpus,
                num_gpus=gpus,
                include_dashboard=False,
                log_to_driver=False,
                logging_level=logging.WARNING,
                object_store_memory=_OBJECT_STORE_BYTES,
                _temp_dir=folder,
            )
            raylets = worker.global_worker.node.all_processes[ray_constants.PROCESS_TYPE_RAYLET]
            with reaped(folder, [raylet.process.pid for raylet in raylets]):
                yield
        finally:
            ray.shutdown()


def _cluster_pool(recipe: Recipe, options: ScoreOptions) -> Pool:
    import ray

    _available(Pool(1, 1), recipe, options)
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    if recipe.device == "cuda":
        actors, threads = sum(int(node.get("GPU", 0)) for node in nodes), 1
    else:
        cpus = [int(node["CPU"]) for node in nodes if node.get("CPU", 0) >= 1]
        threads = max(1, min(THREADS_PER_ACTOR, *cpus, sum(cpus) // (options.actors or 1)))
        actors = sum(count // threads for count in cpus)
    return Pool(options.actors or max(actors, 1), threads, grows=options.actors is None)


def _available(pool: Pool, recipe: Recipe, options: ScoreOptions) -> Pool:
    """Waits for room for one actor. The waiting task is also what makes an autoscaler add a node."""
    import ray

    on_gpu = recipe.device == "cuda"
    wanted = "a free GPU" if on_gpu else "a free CPU"
    waiting = ray.remote(num_cpus=pool.threads, num_gpus=int(on_gpu))(lambda: None).remote()
    if ray.available_resources().get("GPU" if on_gpu else "CPU", 0) < 1:
        say(f"Waiting up to {options.gpu_wait:g} s for {wanted} on the cluster")
        if not ray.wait([waiting], timeout=options.gpu_wait)[0]:
            ray.cancel(waiting)
            way_out = " or score on CPUs with --device cpu" * on_gpu
            raise UserError(
                f"Gave up after {options.gpu_wait:g} s without {wanted} on the cluster. "
                f"See what `ray status` says, then raise --gpu-wait{way_out}."
            )
    return pool
