"""Joining a Ray or starting one, and sizing a model's pool of actors on it."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from qe_ray.console import say
from qe_ray.errors import UserError
from qe_ray.models.protocol import Model
from qe_ray.options import JobOptions
from qe_ray.scoring.placement import Pool, cluster_address, local_pool
from qe_ray.scoring.ray_internals import QUIET_VARIABLES, environment, private_ray


@contextmanager
def ray_session(models: Iterable[Model], options: JobOptions) -> Iterator[None]:
    """A Ray with room for each of these models in turn. A caller's Ray is used as it is, and left running."""
    address = cluster_address(options)
    with environment(QUIET_VARIABLES):
        import ray

        if ray.is_initialized():
            yield
        elif address:
            _join(address)
            try:
                yield
            finally:
                ray.shutdown()
        else:
            pools = [(model.device, local_pool(model, options.actors)) for model in models]
            cpus = max(pool.actors * pool.threads for _, pool in pools)
            gpus = max(pool.actors if device == "cuda" else 0 for device, pool in pools)
            with private_ray(cpus, gpus):
                yield


def _join(address: str) -> None:
    import ray

    try:
        ray.init(address, log_to_driver=False, logging_level=logging.WARNING)
    except ConnectionError as error:
        raise UserError(f"No Ray cluster answers at {address} ({error}). Check --address.") from error
    except RuntimeError as error:
        if "version mismatch" not in str(error).lower():
            raise
        ray.shutdown()
        raise UserError(
            f"The cluster at {address} runs another version of Ray or Python than this process. Install the "
            f"cluster's versions here, or send the command with `ray job submit`.\n{error}"
        ) from error


def pool_for(model: Model, options: JobOptions) -> Pool:
    """Within a session. Waits until there is room for one actor."""
    import ray

    _wait_for_room(model, options)
    if not cluster_address(options):
        return local_pool(model, options.actors, int(ray.cluster_resources().get("CPU", 0)))
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    if model.device == "cuda":
        # Tokenising costs about as much on one core as encoding does on a fast GPU.
        shares = [int(node.get("CPU", 0) // node["GPU"]) for node in nodes if node.get("GPU")]
        threads = max(1, min([model.threads, *shares]))
        actors = sum(int(node.get("GPU", 0)) for node in nodes)
    else:
        cpus = [int(node["CPU"]) for node in nodes if node.get("CPU", 0) >= 1]
        threads = max(1, min(model.threads, *cpus, sum(cpus) // (options.actors or 1)))
        actors = sum(count // threads for count in cpus)
    return Pool(options.actors or max(actors, 1), threads, grows=options.actors is None)


def _wait_for_room(model: Model, options: JobOptions) -> None:
    """The waiting task is also what makes an autoscaler add a node."""
    import ray

    on_gpu = model.device == "cuda"
    resource = "GPU" if on_gpu else "CPU"
    if ray.available_resources().get(resource, 0) >= 1:
        return
    waiting = ray.remote(num_cpus=1, num_gpus=int(on_gpu))(lambda: None).remote()
    if cluster_address(options):
        say(f"Waiting up to {options.gpu_wait:g} s for a free {resource} on the cluster")
    if not ray.wait([waiting], timeout=options.gpu_wait)[0]:
        ray.cancel(waiting)
        way_out = "raise --gpu-wait, or score on CPUs with --device cpu" if on_gpu else "raise --gpu-wait"
        raise UserError(
            f"Gave up after {options.gpu_wait:g} s without a free {resource} on the cluster. "
            f"See what `ray status` says, then {way_out}."
        )
