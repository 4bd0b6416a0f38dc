"""The commands that act on scores: compare, rerank, mbr and filter."""

from __future__ import annotations

from typing import Any

import qe_ray
from qe_ray import options
from qe_ray.cli import compare
from qe_ray.cli.metric_options import add_allow, add_direction, add_metric, add_metrics
from qe_ray.cli.model_options import add_device
from qe_ray.cli.parser import Commands, add_reading, add_table_output
from qe_ray.formatting import text_table


def add_commands(commands: Commands) -> None:
    compare.add_commands(commands)

    parser = commands.add(rerank, "keep the best-scored candidate of each source")
    add_table_output(parser)
    add_metrics(parser)
    parser.add_argument(
        "--calibration", metavar="C", help="pick by the combination of metrics in this calibration.json"
    )
    add_direction(parser)
    add_allow(parser)
    add_reading(parser)

    parser = commands.add(mbr, "keep each source's candidate of minimum Bayes risk", tables="*")
    parser.add_argument("-s", "--sources", nargs="+", metavar="FILE", help="in place of TABLE: the sources, one a line")
    parser.add_argument(
        "-t", "--translations", nargs="+", metavar="FILE", help="samples, an n-best list, or a file for each system"
    )
    parser.add_argument(
        "--num_samples", "--num-samples", type=int, metavar="N", help="how many lines of -t each source has"
    )
    add_table_output(parser)
    parser.add_argument("--model", help=f"a Hub id, a folder or a .ckpt; default: {options.MBR_MODEL}")
    add_device(parser)
    add_allow(parser)
    parser.add_argument(
        "--lower-is-better", nargs="+", metavar="score", help="pass `score` if a lower human score is better"
    )
    add_reading(parser)

    parser = commands.add(filter, "keep the good rows of a corpus")
    add_table_output(parser)
    parser.add_argument("--min-score", type=float, metavar="X", help="keep rows that score at least this")
    parser.add_argument(
        "--max-score", type=float, metavar="X", help="keep rows that score at most this, if lower is better"
    )
    parser.add_argument(
        "--top", type=float, metavar="SHARE", help="keep this share of each language pair, such as 0.25"
    )
    parser.add_argument("--unique", nargs=0, const=True, help="drop the repeats of a source and its translation")
    parser.add_argument(
        "--format",
        metavar="ENDING",
        help="the format of the files if -o is a folder, such as tsv or jsonl.gz; default: that of each input file",
    )
    add_metric(parser)
    add_direction(parser)
    add_allow(parser)
    add_reading(parser)


def rerank(**arguments: Any) -> None:
    qe_ray.rerank(**arguments)


def mbr(table: list[str] | None = None, **arguments: Any) -> None:
    qe_ray.mbr(table or None, **arguments)


def filter(**arguments: Any) -> None:
    counts = qe_ray.filter(**arguments).to_pylist()
    print(text_table(["outcome", "rows"], [[row["outcome"], f"{row['rows']:,}"] for row in counts]))
