"""Input and output on a real S3 server on loopback."""

import http.client
import http.server
import logging
import os
import socket
import subprocess
import sys
import threading

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import qe_ray
from benchmarks.mock_llm import MockServer, completion, failure
from qe_ray import UserError
from qe_ray.tables.columns import with_columns
from qe_ray.tables.locations import Location
from qe_ray.tables.outputs import write_text
from qe_ray.tables.remote import with_retries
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
    # Random human scores, so that the stand-in model cannot run against them.
    rated = with_columns(rated.drop_columns("qe_score"), {"score": np.random.default_rng(0).random(len(rated))})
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
        qe_ray.score(rated.drop_columns("qe_score"), "s3://absent/out", model=model)


def test_a_killed_judge_does_not_pay_again_for_any_answer_that_has_arrived(s3, tmp_path):
    def answer(request):
        return completion({"score": int(request.translation)})

    def answer_twenty(request):
        return answer(request) if int(request.translation) < 20 else failure(429, retry_after="600")

    pq.write_table(pa.table({"src": ["Number"] * 30, "mt": list(map(str, range(30)))}), table := tmp_path / "a.parquet")
    with MockServer(answer_twenty) as server:
        options = ["--model", "da:m", "--llm-url", server.url, "--llm-concurrency", "4", "-o", "s3://bucket/judged"]
        with subprocess.Popen([sys.executable, "-m", "qe_ray", "score", table, *options]) as job:
            try:
                wait_for(lambda: len(server.requests) == 24)  # every thread is done with the answers before these
            finally:
                job.kill()
        server.respond, server.requests = answer, []
        scored = qe_ray.score(table, "s3://bucket/judged", model="da:m", llm_url=server.url)
    assert sorted(int(request.translation) for request in server.requests) == list(range(20, 30))
    assert scored["qe_score"].to_pylist() == list(range(30))
    s3.invalidate_cache()
    assert not s3.glob("bucket/judged/parts/*/journal-*")


class Gateway(http.server.BaseHTTPRequestHandler):
    """Stands before the S3 server, and fails the next `server.failures` requests in the way of `server.fault`."""

    protocol_version = "HTTP/1.1"  # so that it answers `Expect: 100-continue`

    def relay(self):
        self.close_connection = True
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests += 1
        if self.server.failures > 0:
            self.server.failures -= 1
            if self.server.fault != "hang up":
                self.send_response(self.server.fault)
                self.send_header("Content-Length", "0")
                self.send_header("Connection", "close")
                self.end_headers()
            return
        del self.headers["Expect"]
        upstream = http.client.HTTPConnection(self.server.upstream)
        upstream.request(self.command, self.path, body, dict(self.headers))
        response = upstream.getresponse()
        self.send_response_only(response.status)
        for name, value in response.getheaders():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(response.read())
        upstream.close()

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def log_message(self, *arguments):
        pass


@pytest.fixture
def gateway(s3, monkeypatch):
    import s3fs

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Gateway) as server:
        server.upstream = os.environ["AWS_ENDPOINT_URL"].removeprefix("http://")
        server.failures = server.requests = 0
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        # The libraries' own few retries would only make the tests slow.
        settings = {
            "endpoint_url": f"http://127.0.0.1:{server.server_port}",
            "config_kwargs": {"retries": {"total_max_attempts": 1}},
        }
        monkeypatch.setitem(fsspec.config.conf, "s3", settings)
        monkeypatch.setattr(s3fs.S3FileSystem, "retries", 1)
        yield server
        server.shutdown()


@pytest.mark.parametrize("fault", ["hang up", 503])
def test_reading_outwaits_a_store_that_is_away(s3, gateway, rated, caplog, fault):
    pq.write_table(rated, "bucket/away/a.parquet", filesystem=s3)
    gateway.fault, gateway.failures = fault, 2
    with caplog.at_level(logging.INFO, "qe_ray"):
        assert qe_ray.filter("s3://bucket/away", min_score=-1)["tgt_text"].to_pylist() == rated["tgt_text"].to_pylist()
    assert caplog.text.count("does not answer") == 1


def test_a_read_goes_on_from_the_same_byte(s3, gateway):
    s3.pipe("bucket/long.txt", content := os.urandom(9 << 20))
    with Location.of("s3://bucket/long.txt").open() as file:
        start = file.read(10)
        gateway.fault, gateway.failures = "hang up", 2
        assert start + file.read() == content
    assert gateway.failures == 0


def test_writing_outwaits_a_store_that_is_away(s3, gateway):
    gateway.fault, gateway.failures = "hang up", 2
    write_text(Location.of("s3://bucket/written.txt"), "whole")
    assert s3.cat("bucket/written.txt") == b"whole"


def test_a_store_that_stays_away_is_named(gateway):
    gateway.fault, gateway.failures = "hang up", 1000
    file = Location.of("s3://bucket/a.csv")
    with pytest.raises(UserError, match=r"^The store of s3://bucket/a\.csv has not answered"), file.reading():
        with_retries(lambda: file.fs.info(file.path), file.label, seconds=0.1)
    assert gateway.requests > 1


def test_a_refused_key_is_not_tried_again(gateway):
    gateway.fault, gateway.failures = 403, 1000
    with pytest.raises(UserError, match="your access to it"):
        qe_ray.evaluate("s3://bucket/a.csv")
    assert gateway.requests == 2  # s3fs asks for the file, and then for a folder of that name
