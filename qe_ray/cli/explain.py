"""The command that finds the words behind a score."""

from __future__ import annotations

from typing import Any

import qe_ray
from qe_ray import options
from qe_ray.cli.metric_options import add_direction, add_metric
from qe_ray.cli.model_options import add_device
from qe_ray.cli.parser import Commands, add_output, add_reading


def add_commands(commands: Commands) -> None:
    parser = commands.add(explain, "weigh each word of a translation by how likely it is an error")
    add_output(parser, "FILE", "a .parquet, .jsonl, .csv, .tsv or .xlsx file")
    parser.add_argument("--worst", type=int, metavar="N", help="explain only the N rows with the worst scores")
    parser.add_argument("--fit", nargs="+", metavar="TABLE", help="choose the layers or heads on rows with human_spans")
    parser.add_argument("--layers", nargs="+", metavar="LAYER[.HEAD]", help="name them instead, as --fit prints them")
    parser.add_argument("--model", help=f"default: the one that scored the table, or else {options.COMETKIWI_22}")
    add_device(parser)
    parser.add_argument("--use-reference", action="store_true", help="give ref_text to a model that can do without")
    add_metric(parser)
    add_direction(parser)
    add_reading(parser)


def explain(**arguments: Any) -> None:
    qe_ray.explain(**arguments)
