"""`score --per-file` with a model that costs nothing, on two Ray nodes and an S3 server, all on this machine.

It reports the driver's peak memory, when the first file was done, and what the job stored beside its scores.
With --faults, the driver is killed a third of the way through, and a node is removed during the second try.
"""

import argparse
import contextlib
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks import reporting

_SMALL_NODE = {"object_store_memory": 300 << 20, "dashboard_agent_listen_port": 0}


@contextlib.contextmanager
def s3_server() -> Iterator[Any]:
    import fsspec

    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    os.environ.update(AWS_ENDPOINT_URL=f"http://127.0.0.1:{port}", AWS_ACCESS_KEY_ID="x", AWS_SECRET_ACCESS_KEY="x")
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as server:
        try:
            while not psutil.Process(server.pid).net_connections():
                time.sleep(0.1)
            yield fsspec.filesystem("s3", use_listings_cache=False)
        finally:
            server.terminate()


def upload_corpus(s3: Any, bucket: str, rows: int, files: int) -> None:
    """Distinct, short pairs, so that the job's own work shows."""
    s3.mkdir(bucket)
    size = rows // files
    for number in range(files):
        words = pa.array(np.random.default_rng(number).integers(1 << 62, size=size)).cast(pa.string())
        texts = {
            name: pc.binary_join_element_wise(start, words, " ") for name, start in (("src", "Row"), ("mt", "Zeile"))
        }
        pq.write_table(pa.table(texts), f"{bucket}/corpus/part-{number}.parquet", filesystem=s3)


def drive(s3: Any, bucket: str, address: str, stop_at: int | None = None, at_first_file: Any = None) -> dict[str, Any]:
    """Runs the command, and kills it once `stop_at` files are there."""
    command = [sys.executable, "-m", "qe_ray", "score", f"s3://{bucket}/corpus", "-o", f"s3://{bucket}/out"]
    command += ["--per-file", "--model", "benchmarks.job:Free", "--address", address]
    before, started, first_file, memory = len(outputs(s3, bucket)), time.monotonic(), None, 0
    with psutil.Popen(command) as driver:
        while driver.poll() is None:
            memory = max(memory, driver.memory_info().rss)
            written = len(outputs(s3, bucket))
            if first_file is None and written > before:
                first_file = time.monotonic() - started
                if at_first_file:
                    at_first_file()
            if stop_at and written >= stop_at:
                driver.kill()
            time.sleep(1)
    seconds = time.monotonic() - started
    return {"exit": driver.returncode, "seconds": seconds, "first file s": first_file, "driver GB": memory / 1e9}


def outputs(s3: Any, bucket: str) -> dict[str, Any]:
    return {path: entry["LastModified"] for path, entry in s3.find(f"{bucket}/out/scores", detail=True).items()}


def measure(s3: Any, cluster: Any, rows: int, files: int, faults: bool) -> dict[str, Any]:
    bucket = f"rows-{rows}"
    upload_corpus(s3, bucket, rows, files)
    result: dict[str, Any] = {"rows": rows, "files": files}
    if faults:
        drive(s3, bucket, cluster.address, stop_at=files // 3)
        finished, node = outputs(s3, bucket), next(iter(cluster.worker_nodes))
        result |= drive(s3, bucket, cluster.address, at_first_file=lambda: cluster.remove_node(node, False))
        rewritten = sum(finished.get(path, written) != written for path, written in outputs(s3, bucket).items())
        result |= {"files at the kill": len(finished), "of them written again": rewritten}
    else:
        result |= drive(s3, bucket, cluster.address)
    result["rows written"] = sum(pq.read_metadata(path, filesystem=s3).num_rows for path in outputs(s3, bucket))
    result |= {f"{name} GB": s3.du(f"{bucket}/{name}") / 1e9 for name in ("corpus", "out/scores", "out/parts")}
    s3.rm(bucket, recursive=True)
    return result


def main() -> None:
    from ray.cluster_utils import Cluster

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[5_000_000, 50_000_000])
    parser.add_argument("--file-rows", type=int, default=500_000)
    parser.add_argument("--faults", action="store_true")
    args = parser.parse_args()
    with s3_server() as s3:
        cluster = Cluster(
            initialize_head=True, head_node_args={"num_cpus": 0, "include_dashboard": False, **_SMALL_NODE}
        )
        try:
            for _ in range(2):
                cluster.add_node(num_cpus=1, **_SMALL_NODE)
            results = [measure(s3, cluster, rows, rows // args.file_rows, args.faults) for rows in args.rows]
        finally:
            cluster.shutdown()
    reporting.publish(results, None)


if __name__ == "__main__":
    main()
