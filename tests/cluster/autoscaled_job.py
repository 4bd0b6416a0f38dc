"""Starts an autoscaling head with no workers, runs one job on it, and ends what it started.

Ray's own AutoscalingCluster is of no use here: it kills every Ray on the machine.
"""

import contextlib
import json
import logging
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
from ray.autoscaler._private.fake_multi_node.node_provider import (
    FAKE_HEAD_NODE_ID,
    FAKE_HEAD_NODE_TYPE,
    FakeMultiNodeProvider,
)

import qe_ray
from tests.helpers import Checksum, corpus, wait_for

folder = Path(sys.argv[1])
memory = {"object_store_memory": 100 << 20}
config = {
    "cluster_name": "test",
    "max_workers": 2,
    "provider": {
        "type": "external",
        "module": f"{FakeMultiNodeProvider.__module__}.FakeMultiNodeProvider",
        "use_node_id_as_ip": True,
        "disable_node_updaters": True,
    }
    | {"disable_launch_config_check": True, "launch_multiple": True, "head_node_id": FAKE_HEAD_NODE_ID},
    "available_node_types": {
        FAKE_HEAD_NODE_TYPE: {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
        "gpu": {"resources": {"CPU": 1, "GPU": 1, **memory}, "node_config": {}, "min_workers": 0, "max_workers": 2},
    },
    "head_node_type": FAKE_HEAD_NODE_TYPE,
    "upscaling_speed": 1.0,
    "idle_timeout_minutes": 5,
    "auth": {},
    "docker": {},
    "file_mounts": {},
    "cluster_synced_files": [],
} | {
    f"{step}_commands": []
    for step in ("initialization", "setup", "head_setup", "worker_setup", "head_start_ray", "worker_start_ray")
}
(folder / "cluster.json").write_text(json.dumps(config))
os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN="test" * 8, RAY_TMPDIR=tempfile.mkdtemp(dir="/tmp"))
variables = {"RAY_FAKE_CLUSTER": "1", "AUTOSCALER_UPDATE_INTERVAL_S": "1", "RAY_enable_autoscaler_v2": "1"}
variables |= {"RAY_CLOUD_INSTANCE_ID": FAKE_HEAD_NODE_ID, "RAY_OVERRIDE_NODE_ID_FOR_TESTING": FAKE_HEAD_NODE_ID}
command = [
    Path(sys.executable).with_name("ray"),
    "start",
    "--head",
    "--block",
    "--num-cpus=0",
    "--include-dashboard=false",
]
command += [f"--autoscaling-config={folder / 'cluster.json'}", f"--object-store-memory={100 << 20}"]


def listening():
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", 6379)) == 0


head = subprocess.Popen(command, env=os.environ | variables, stdout=subprocess.DEVNULL)
try:
    wait_for(listening)
    logging.basicConfig(level=logging.INFO)
    engine = Checksum(0.6, folder / "calls", device="cuda")
    qe_ray.score(corpus(8000), folder / "out", model=engine, address="127.0.0.1:6379", gpu_wait=120)
finally:
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
