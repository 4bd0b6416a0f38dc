"""The job on several real Ray nodes with logical GPUs. The head has no CPUs."""

import os
import re
import shlex
import socket
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import qe_ray
from qe_ray import UserError
from tests.helpers import Checksum, assert_scored_whole, corpus, wait_for

ROOT = Path(__file__).parents[2]
SMALL = {"object_store_memory": 100 << 20, "dashboard_agent_listen_port": 0}


@pytest.fixture(scope="module")
def head():
    from ray.cluster_utils import Cluster

    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    head_node = {"num_cpus": 0, "include_dashboard": True, "dashboard_port": port, **SMALL}
    # Ray then notices a lost node within about 2 seconds, not 15. A busy node still has 10 seconds for each answer.
    health_checks = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 400}
    cluster = Cluster(initialize_head=True, head_node_args=head_node | {"_system_config": health_checks})
    yield cluster
    cluster.shutdown()


@pytest.fixture
def cluster(head):
    yield head
    for node in list(head.worker_nodes):
        head.remove_node(node)


def add_gpu(cluster):
    return cluster.add_node(num_cpus=1, num_gpus=1, **SMALL)


def test_every_actor_works_and_files_need_only_the_driver(cluster, model, tmp_path, monkeypatch):
    nodes = {add_gpu(cluster).node_id for _ in range(3)}
    engine, table = Checksum(0.3, tmp_path / "calls", device="cuda"), corpus(48_044)
    pq.write_table(table, tmp_path / "in.parquet")
    (tmp_path / "model").symlink_to(model)
    monkeypatch.chdir(tmp_path)
    here = Path("/proc/self/cwd")  # another folder in every other process
    engine.files = {"checkpoints/model.ckpt": here / "model/checkpoints/model.ckpt"}
    found = qe_ray.score(here / "in.parquet", here / "out", model=engine, address=cluster.address)
    assert_scored_whole(found, table)
    assert {node for _, node, _ in engine.calls()} == nodes
    (shipped,) = Path(os.environ["XDG_CACHE_HOME"]).glob("qe-ray/models/*/checkpoints/model.ckpt")
    assert shipped.read_bytes() == (model / "checkpoints" / "model.ckpt").read_bytes()


def test_cluster_without_gpu_is_waited_for_then_given_up_on(cluster, model, tmp_path, caplog):
    caplog.set_level("INFO", "qe_ray")
    cluster.add_node(num_cpus=2, **SMALL)
    engine = Checksum(log=tmp_path / "calls", device="cuda")
    with pytest.raises(UserError, match="Gave up after 1 s without a free GPU"):
        qe_ray.score(corpus(10), model=engine, address=cluster.address, gpu_wait=1)
    assert "Waiting up to 1 s for a free GPU" in caplog.text
    assert not engine.calls()


def test_lost_nodes_cost_no_row_and_count_as_no_crash(cluster, model, tmp_path):
    """One node of two goes, then every worker, three times, while one unit is in flight on each."""
    engine, table = Checksum(0.25, tmp_path / "calls", device="cuda"), corpus(8000)
    nodes = [add_gpu(cluster), add_gpu(cluster)]
    with ThreadPoolExecutor() as pool:
        job = pool.submit(qe_ray.score, table, model=engine, address=cluster.address)
        for replace in (False, True, True, True):
            doomed = nodes.pop()
            wait_for(lambda node=doomed: any(call[1] == node.node_id for call in engine.calls()) or job.done())
            assert not job.done()
            cluster.remove_node(doomed, allow_graceful=False)
            nodes += [add_gpu(cluster)] if replace else []
        assert_scored_whole(job.result(), table)
    assert sum(rows == 1 for *_, rows in engine.calls()) <= 1  # no unit was suspected and taken row by row


def test_documented_job_submission(cluster, model, sample, tmp_path):
    # Nodes that share a folder would replace each other's copy of the job's files.
    cluster.add_node(num_cpus=1, temp_dir=tempfile.mkdtemp(dir="/tmp"), **SMALL)
    manual = (ROOT / "docs" / "cluster.md").read_text().replace("\\\n", " ")
    line = re.search(r"^ *(ray job submit .* jobs/main\.py) +run ", manual, re.MULTILINE)[1]
    variables = {
        "RAY_API_SERVER_ADDRESS": f"http://{cluster.webui_url}",
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
    }

    def submit(output):
        job = [
            "run",
            "--train",
            sample / "train.jsonl",
            "--test",
            sample / "test.jsonl",
            "--model",
            model,
            "--device",
            "cpu",
            "-o",
            output,
        ]
        command = [sys.executable if word == "python" else word for word in shlex.split(line)] + job
        return subprocess.run(
            command, cwd=ROOT, env=os.environ | variables, capture_output=True, text=True, timeout=300, check=False
        )

    done = submit(tmp_path / "out")
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.search(r"^Scoring: (\d+) of \1 pairs \(100%\)", done.stdout, re.MULTILINE)
    assert "Ray actor" in done.stdout
    local = qe_ray.score(sample / "test.jsonl", model=model, device="cpu")["qe_score"].to_pylist()
    assert pq.read_table(tmp_path / "out" / "test.parquet")["qe_score"].to_pylist() == pytest.approx(local, abs=1e-5)

    refused = submit("relative")
    assert refused.returncode != 0
    assert "would vanish" in refused.stdout


def test_per_file_survives_a_lost_node(cluster, tmp_path):
    """Large enough files to be bundles of their own are slow to make, so 300 small ones make three bundles."""
    table = corpus(9000)
    (tmp_path / "corpus").mkdir()
    for number in range(300):
        pq.write_table(table[30 * number :][:30], tmp_path / "corpus" / f"{number}.parquet")
    model, doomed = Checksum(0.2, tmp_path / "calls", device="cuda"), add_gpu(cluster)
    add_gpu(cluster)
    with ThreadPoolExecutor() as pool:
        job = pool.submit(
            qe_ray.score, tmp_path / "corpus", tmp_path / "out", model=model, per_file=True, address=cluster.address
        )
        wait_for(lambda: any(node == doomed.node_id for _, node, _ in model.calls()) or job.done())
        assert not job.done()
        cluster.remove_node(doomed, allow_graceful=False)
        outputs = job.result()["output"].to_pylist()
    assert_scored_whole(pa.concat_tables(map(pq.read_table, outputs)), table)


def test_cluster_of_another_version_is_named(cluster, monkeypatch):
    import ray

    monkeypatch.setattr(ray, "__version__", "2.0.0")
    with pytest.raises(UserError, match="another version of Ray or Python"):
        qe_ray.score(corpus(1), model=Checksum(), address=cluster.address)
    assert not ray.is_initialized()


def test_a_callers_ray_client_is_refused(cluster):
    import ray
    from ray.util.client.ray_client_helpers import ray_start_client_server

    with ray.init(cluster.address), ray_start_client_server(), pytest.raises(UserError, match="ray job submit"):
        qe_ray.score(corpus(1), model=Checksum())
