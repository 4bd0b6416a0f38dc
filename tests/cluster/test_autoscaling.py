import json
import subprocess
import sys
import tomllib
from pathlib import Path

import pyarrow.parquet as pq
import yaml
from packaging.requirements import Requirement

from tests.helpers import Checksum, assert_scored_whole, corpus, isolated_or_skip

ROOT = Path(__file__).parents[2]


def test_cluster_file_is_valid_current_and_closed(monkeypatch):
    from ray.autoscaler._private.util import prepare_config, validate_config

    monkeypatch.chdir(ROOT)
    config = prepare_config(yaml.safe_load((ROOT / "ray_cluster.yaml").read_text()))
    validate_config(config)
    setup = " ".join(config["head_setup_commands"] + config["worker_setup_commands"])
    assert "amazonaws.com/ray-wheels" not in setup  # Ray's default: a nightly build
    for requirement in map(
        Requirement, tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    ):
        if requirement.name in ("ray", "torch"):
            assert setup.partition(f'"{requirement.name}==')[2].partition('"')[0] in requirement.specifier
    assert f"python{(ROOT / '.python-version').read_text().strip()} -m venv" in setup
    assert "--dashboard-host=127.0.0.1" in config["head_start_ray_commands"][-1]
    assert all("RAY_AUTH_MODE=token" in config[f"{node}_start_ray_commands"][-1] for node in ("head", "worker"))
    assert config["available_node_types"]["gpu"]["min_workers"] == 0
    assert "HF_TOKEN" not in str(config)


def test_workers_get_the_heads_image_without_asking_ssm(tmp_path):
    import boto3
    from moto import mock_aws

    from jobs.pin_image import pin_image

    (file := tmp_path / "bootstrap.yaml").write_text(
        json.dumps(yaml.safe_load((ROOT / "ray_cluster.yaml").read_text()))
    )
    with mock_aws():
        for kind, image in (("worker", "ami-00000001"), ("head", "ami-00000002")):
            tags = [{"Key": "ray-cluster-name", "Value": "qe-ray"}, {"Key": "ray-node-type", "Value": kind}]
            boto3.client("ec2", "us-west-2").run_instances(
                ImageId=image, MinCount=1, MaxCount=1, TagSpecifications=[{"ResourceType": "instance", "Tags": tags}]
            )
        pin_image(file)
    assert json.loads(file.read_text())["available_node_types"]["gpu"]["node_config"]["ImageId"] == "ami-00000002"


def test_cluster_that_starts_without_a_gpu_scales_up(tmp_path):
    """Ray's real autoscaler with its provider of local nodes, whose fixed port needs a network of its own."""
    command = [*isolated_or_skip(), sys.executable, "-m", "tests.cluster.autoscaled_job", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, timeout=400, check=False)
    assert done.returncode == 0, done.stderr[-3000:]
    assert "for a free GPU on the cluster" in done.stderr
    assert "(cuda, native)" in done.stderr
    assert_scored_whole(pq.read_table(tmp_path / "out" / "scores.parquet"), corpus(8000))
    assert len({node for _, node, _ in Checksum(log=tmp_path / "calls").calls()}) == 2
