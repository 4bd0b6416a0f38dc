"""All that touches Ray's private parts. The tests of a private Ray fail on a release where this stops working."""

import logging
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from qe_ray.errors import UserError
from qe_ray.scoring.reaper import reaped

# Ray reads these when it is imported, and its processes inherit them.
QUIET_VARIABLES = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0"}
_PRIVATE_VARIABLES = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # binds to loopback, on Linux too
    "RAY_BACKEND_LOG_LEVEL": "fatal",
}
_OBJECT_STORE_BYTES = 512 << 20
_LONGEST_TEMP_FOLDER = 24  # Ray's socket paths must fit in 107 bytes
_LEAST_TEMP_BYTES = 20 << 20  # for its logs


def caller_uses_ray_client() -> bool:
    from ray.util.client import ray as client

    return bool(client.is_connected())


def caller_started_ray() -> bool:
    """Whether the Ray that this process is connected to is one that it started itself."""
    from ray._private.worker import global_worker

    return bool(global_worker.node and global_worker.node.head)


@contextmanager
def private_ray(cpus: int, gpus: int) -> Iterator[None]:
    """A Ray that listens on loopback, contacts nothing, and ends with this context or this process."""
    with environment(QUIET_VARIABLES | _PRIVATE_VARIABLES):
        import ray
        from ray._private import node, ray_constants

        with (
            tempfile.TemporaryDirectory(prefix="qe", dir=_temp_parent(), ignore_cleanup_errors=True) as folder,
            reaped(folder) as note_start,
            _replaced(ray_constants, "ENABLE_RAY_CLUSTER", False),  # in case Ray was imported earlier
            _replaced(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False),
            # Without a dashboard this process only probes cloud metadata addresses, and no switch stops it.
            _replaced(node.Node, "start_api_server", lambda *_, **__: None),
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
                note_start()
                yield
            finally:
                ray.shutdown()


def _temp_parent() -> str:
    parent = tempfile.gettempdir()
    if len(parent) > _LONGEST_TEMP_FOLDER and os.name != "nt":
        parent = "/tmp"
    if shutil.disk_usage(parent).free < _LEAST_TEMP_BYTES:
        raise UserError(
            f"{parent} is full, and Ray cannot start without room there. Free some space, or set TMPDIR to "
            f"another folder whose path has at most {_LONGEST_TEMP_FOLDER} characters."
        )
    return parent


@contextmanager
def environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Sets these variables, and afterwards also undoes what Ray set meanwhile."""
    before = dict(os.environ)
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)


@contextmanager
def _replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    original = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)
