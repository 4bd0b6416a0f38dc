"""The commands that act on scores: compare, rerank, mbr and filter."""

from __future__ import annotations

from typing import Any

import qe_ray
from qe_ray import options
from qe_ray.cli import compare
from qe_ray.cli.metric_options import add_metric
from qe_ray.cli.model_options import add_device
from qe_ray.cli.parser import FILE_HELP, Commands, add_output, add_reading
from qe_ray.formatting import text_table


def add_commands(commands: Commands) -> None:
    compare.add_commands(commands)

    parser = commands.add(rerank, "keep the best-scored candidate of each source")
    add_output(parser, "FILE", FILE_HELP)
    add_metric(parser)
    add_reading(parser)

    parser = commands.add(mbr, "keep each source's candidate of minimum Bayes risk")
    add_output(parser, "FILE", FILE_HELP)
    parser.add_argument("--model", help=f"a Hub id, a folder or a .ckpt; default: {options.MBR_MODEL}")
    add_device(parser)
    add_reading(parser)

    parser = commands.add(filter, "keep the good rows of a corpus")
    add_output(parser, "FILE", FILE_HELP)
    parser.add_argument("--min-score", type=float, metavar="X", help="on the metric's own scale")
    parser.add_argument("--top", type=float, metavar="SHARE", help="of each language pair, such as 0.25")
    add_metric(parser)
    add_reading(parser)


def rerank(**arguments: Any) -> None:
    qe_ray.rerank(**arguments)


def mbr(**arguments: Any) -> None:
    qe_ray.mbr(**arguments)


def filter(**arguments: Any) -> None:
    counts = qe_ray.filter(**arguments).to_pylist()
    print(text_table(["outcome", "rows"], [[row["outcome"], f"{row['rows']:,}"] for row in counts]))
