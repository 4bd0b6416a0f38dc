"""Input and output on a real S3 server on loopback."""

import os
import socket
import subprocess
import sys

import fsspec
import pyarrow.parquet as pq
import pytest

import qe_ray
from qe_ray import UserError
from tests.helpers import wait_for


@pytest.fixture(scope="module")
def s3():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]

    def listening():
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as server, pytest.MonkeyPatch.context() as patch:
        try:
            wait_for(listening)
            variables = {
                "ENDPOINT_URL": f"http://127.0.0.1:{port}",
                "ACCESS_KEY_ID": "test",
                "SECRET_ACCESS_KEY": "test",
            }
            for name, value in variables.items():
                patch.setitem(os.environ, f"AWS_{name}", value)
            fsspec.filesystem("s3").mkdir("bucket")
            yield fsspec.filesystem("s3")
        finally:
            server.terminate()


def test_run_from_and_to_s3_and_resume(s3, model, rated, sample, tmp_path):
    for shard, rows in enumerate((rated[:400], rated[400:])):
        pq.write_table(rows, f"bucket/data/train-0000{shard}.parquet", filesystem=s3)
    s3.put(str(sample / "test.jsonl"), "bucket/data/test.jsonl")
    job = {"train": "s3://bucket/data/train-*", "test": "s3://bucket/data/test.jsonl", "model": model}
    first = qe_ray.run(**job, dev=sample / "dev.jsonl", output="s3://bucket/out")
    qe_ray.run(train=rated, dev=sample / "dev.jsonl", test=sample / "test.jsonl", model=model, output=tmp_path)
    name = "submission/primary.en-de.txt"
    assert s3.cat(f"bucket/out/{name}") == (tmp_path / name).read_bytes()
    again = qe_ray.run(**job, output="s3://bucket/out")
    assert again.record["counts"]["scored_pairs"] == 0 < first.record["counts"]["scored_pairs"]
    assert not s3.exists("bucket/out/dev.parquet")
    with pytest.raises(UserError, match="mixes the splits"):
        qe_ray.evaluate("s3://bucket/data")


def test_missing_bucket_is_named(s3, model, rated):
    with pytest.raises(UserError, match=r"s3://absent/a\.csv does not exist"):
        qe_ray.evaluate("s3://absent/a.csv")
    with pytest.raises(UserError, match="Cannot write s3://absent/out"):
        qe_ray.score(rated, "s3://absent/out", model=model)
