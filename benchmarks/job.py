"""The whole job as a process, with time by stage, for some numbers of rows and of actors.

By default it runs a tiny stand-in, so that the job's own costs show. --free scores with a model that costs
nothing, from file to file. Under `ray job submit` it uses that cluster.
"""

from __future__ import annotations

import json
import multiprocessing
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

import qe_ray
from benchmarks import reporting
from benchmarks.timing import peak_gigabytes, seconds
from qe_ray.models.protocol import Model, Prediction, Rows


class Free(Model):
    """A model that costs nothing."""

    bytes_per_second = 1e8

    def load(self) -> Free:
        return self

    def predict(self, rows: Rows) -> Prediction:
        return Prediction(np.fromiter(map(len, rows["tgt_text"]), float))


def in_new_process(work: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    start = time.perf_counter()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        result = pool.submit(work, *arguments).result()
    return time.perf_counter() - start, result


def prepare(data: list[Path], rows: int, scratch: Path) -> tuple[Path, Path]:
    from benchmarks.corpora import write_corpus

    return write_corpus(data, min(rows, 400), scratch / "train.parquet"), write_corpus(
        data, rows, scratch / "test.parquet"
    )


def score_freely(train: Path, test: Path, output: Path, options: dict[str, Any]) -> dict[str, Any]:
    qe_ray.score(test, output, return_rows=False, **options | {"model": "benchmarks.job:Free"})
    return {"driver GB": peak_gigabytes()}


def run_job(train: Path, test: Path, output: Path, options: dict[str, Any]) -> dict[str, Any]:
    qe_ray.run(train=train, test=test, output=output, **options)
    record = json.loads((output / "run.json").read_text())
    rates = [actor["pairs_per_second"] for actor in record["actors"]]
    return {"driver GB": peak_gigabytes(), "pairs/s an actor": float(np.mean(rates))} | record["seconds"]


def rate_in_process(test: Path, options: dict[str, Any]) -> float:
    import pyarrow.parquet as pq

    pairs = pq.read_table(test).group_by(["src_text", "tgt_text"], use_threads=False).aggregate([])[:20_000]
    scorer = qe_ray.Scorer(options["model"], device=options["device"])
    return len(pairs) / seconds(lambda: scorer.score(pairs["src_text"], pairs["tgt_text"]))


def main() -> None:
    parser = reporting.parser(__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[48_044, 480_440])
    parser.add_argument("--actors", type=int, nargs="+", default=[1], help="each count is a run of its own")
    parser.add_argument("--model", help="by default a tiny stand-in")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--free", action="store_true")
    parser.add_argument("--in-process", action="store_true", help="also time qe_ray.Scorer, without Ray")
    args, results = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as folder:
        from benchmarks.throughput import stand_in

        model = args.model or in_new_process(stand_in, Path(folder) / "model", "cometkiwi", "tiny", None)[1]
        for rows in args.rows:
            tables = in_new_process(prepare, args.data, rows, Path(folder))[1]
            for actors in args.actors:
                options, output = (
                    {"model": model, "device": args.device, "actors": actors},
                    Path(folder) / f"{rows}-{actors}",
                )
                wall, figures = in_new_process(score_freely if args.free else run_job, *tables, output, options)
                if args.in_process:
                    figures["pairs/s in process"] = in_new_process(rate_in_process, tables[1], options)[1]
                results.append({"rows": rows, "actors": actors, "seconds": wall, "rows/s": rows / wall} | figures)
    reporting.publish(results, args.json)


if __name__ == "__main__":
    main()
