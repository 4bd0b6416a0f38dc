"""The commands that hold scores against human judgement: calibrate, submit, evaluate and intervals."""

from __future__ import annotations

import json
from typing import Any

import qe_ray
from qe_ray import options, summaries
from qe_ray.cli.metric_options import add_metric, add_metrics, add_views
from qe_ray.cli.parser import CALIBRATION_HELP, Commands, Parser, add_output, add_reading
from qe_ray.console import say
from qe_ray.formatting import csv_table, latex_table, text_table
from qe_ray.options import Grid


def add_commands(commands: Commands) -> None:
    parser = commands.add(calibrate, "fit ties and intervals to human scores")
    add_output(parser, "FILE", "the calibration.json to write")
    parser.add_argument("--languages", nargs="+", metavar="CODE", help="target languages; default: all")
    add_metric(parser)
    add_grid(parser)
    add_reading(parser)

    parser = commands.add(submit, "write IWSLT 2026 submission files")
    parser.add_argument("--calibration", required=True, metavar="C", help=CALIBRATION_HELP)
    add_output(parser, "DIR", "gets the files")
    add_metric(parser)
    add_primary(parser)
    add_reading(parser)

    parser = commands.add(evaluate, "measure agreement with human scores")
    add_metrics(parser)
    parser.add_argument("--calibration", metavar="C", help=f"show every variant: {CALIBRATION_HELP}")
    parser.add_argument("--format", choices=("text", "json", "csv", "latex"))
    add_views(parser)
    add_reading(parser)

    parser = commands.add(intervals, "add intervals on the human scale")
    parser.add_argument("--calibration", required=True, metavar="C", help="a calibration.json")
    parser.add_argument("--level", type=float, help="default: 0.9")
    add_output(parser, "FILE", "a .parquet, .jsonl, .csv or .tsv file")
    add_metric(parser)
    add_reading(parser)


def add_primary(parser: Parser) -> None:
    parser.add_argument("--primary", choices=options.VARIANTS, help="the primary run; default: round")


def add_grid(parser: Parser) -> None:
    parser.add_argument("--k-max", type=float, metavar="K", help=f"the widest ε to try, in σ; default: {Grid.k_max}")
    parser.add_argument("--k-step", type=float, metavar="K", help=f"default: {Grid.k_step}")


def calibrate(**arguments: Any) -> None:
    calibration = qe_ray.calibrate(**arguments)
    print(text_table(*summaries.widths_table(calibration)))
    print(
        "\nGain over raw scores, × 100, cross-validated by source:\n" + text_table(*summaries.gains_table(calibration))
    )
    say(f"Wrote {arguments['output']}")


def submit(**arguments: Any) -> None:
    qe_ray.submit(**arguments)


def evaluate(format: str = "text", **arguments: Any) -> None:
    from qe_ray.commands.evaluate import evaluation_of

    evaluation = evaluation_of(**arguments)
    if format == "json":
        print(json.dumps(evaluation.nested(), indent=1))
    else:
        render = {"text": text_table, "csv": csv_table, "latex": latex_table}[format]
        print(render(*summaries.evaluation_table(evaluation.rows)))


def intervals(**arguments: Any) -> None:
    qe_ray.intervals(**arguments)
