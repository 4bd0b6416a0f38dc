"""Each command that needs no model, as a process and as a warm Python call. The tables need `cometkiwi`.

With --model: ten pairs from the command line, beside comet-score.
"""

import random
import sys
import tempfile
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

import qe_ray
from benchmarks import reporting
from benchmarks.corpora import write_corpus
from benchmarks.timing import in_turns, process
from qe_ray.models.comet.checkpoint import CHECKPOINT
from qe_ray.models.registry import open_model
from qe_ray.options import ModelOptions
from qe_ray.tables.columns import with_columns

QE_RAY = (sys.executable, "-m", "qe_ray")


def make_distinct(file: Path) -> None:
    """Shuffles each translation's first words, so that the language check cannot reuse its verdict on a copy."""
    table, generator, texts = pq.read_table(file), random.Random(0), []
    for text in table["tgt_text"].to_pylist():
        words = (text or "").split()
        texts.append(" ".join(generator.sample(words[:8], len(words[:8])) + words[8:]))
    pq.write_table(with_columns(table, {"tgt_text": pa.array(texts)}), file, row_group_size=16384)


def without_model(data: list[Path], rows: int, only: list[str] | None, distinct: bool, scratch: Path) -> list[dict]:
    table = write_corpus(data, rows, scratch / "rows.parquet")
    if distinct:
        make_distinct(table)
    calibration, output = scratch / "c.json", scratch / "out.parquet"
    calls: dict[str, dict[str, object]] = {
        "calibrate": {"output": calibration},
        "submit": {"calibration": calibration, "output": scratch / "submission"},
        "evaluate": {},
        "evaluate --report": {"calibration": calibration, "report": scratch / "report.html"},
        "compare": {},
        "compare --report": {"report": scratch / "report.html"},
        "rerank": {"output": output},
        "filter": {"top": 0.5, "output": output},
        "intervals": {"calibration": calibration, "output": output},
    }
    results = []
    for name, options in calls.items():
        if not only or name in only:
            command, flags = name.split()[0], [f"--{key}={value}" for key, value in options.items()]
            as_process, in_python = in_turns(
                partial(process, *QE_RAY, command, table, "-m", "cometkiwi", *flags),
                partial(getattr(qe_ray, command), table, metric="cometkiwi", **options),
                rounds=2,
                budget=4,
            )
            results.append({"rows": rows, "command": name, "process s": as_process, "Python s": in_python})
    return results


def ten_pairs(data: Path, model: str, scratch: Path) -> list[dict]:
    table = pq.read_table(data)
    for name in ("src_text", "tgt_text"):
        lines = table[name].to_pylist()[:: len(table) // 10][:10]
        (scratch / name).write_text("".join(line.replace("\n", " ") + "\n" for line in lines), "utf-8")
    files = ("-s", scratch / "src_text", "-t", scratch / "tgt_text", "--model")
    peer = (Path(sys.executable).with_name("comet-score"), *files, open_model(model, ModelOptions()).files[CHECKPOINT])
    ours, theirs = in_turns(
        partial(process, *QE_RAY, "score", *files, model), partial(process, *peer), rounds=4, budget=40
    )
    return [{"command": "score, 10 pairs", "qe-ray s": ours, "comet-score s": theirs, "ratio": theirs / ours}]


if __name__ == "__main__":
    parser = reporting.parser(__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[48_000, 480_000])
    parser.add_argument("--only", nargs="+", metavar="COMMAND")
    parser.add_argument("--distinct", action="store_true", help="keep the copies of a translation from beginning alike")
    parser.add_argument("--model")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if args.model:
            figures = ten_pairs(args.data[0], args.model, Path(folder))
        else:
            figures = [
                row
                for rows in args.rows
                for row in without_model(args.data, rows, args.only, args.distinct, Path(folder))
            ]
        reporting.publish(figures, args.json)
