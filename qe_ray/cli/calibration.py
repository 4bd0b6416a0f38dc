"""The commands that hold scores against human judgement: calibrate, submit, evaluate and intervals."""

from __future__ import annotations

import json
from dataclasses import fields
from typing import Any

import qe_ray
from qe_ray import summaries
from qe_ray.calibration.variants import LEVEL, PRIMARY, VARIANTS, Grid
from qe_ray.cli.metric_options import add_direction, add_metric, add_metrics, add_views
from qe_ray.cli.parser import CALIBRATION_HELP, Commands, Parser, add_output, add_reading
from qe_ray.console import say
from qe_ray.formatting import csv_table, latex_table, text_table
from qe_ray.options import ReadOptions


def add_commands(commands: Commands) -> None:
    parser = commands.add(calibrate, "fit ties, a combination of metrics and intervals to human scores")
    add_output(parser, "FILE", "the calibration.json to write")
    parser.add_argument("--languages", nargs="+", metavar="CODE", help="target languages; default: all")
    add_metrics(parser)
    add_direction(parser)
    add_fitting(parser)
    add_reading(parser)

    parser = commands.add(submit, "write IWSLT 2026 submission files")
    parser.add_argument("--calibration", required=True, metavar="C", help=CALIBRATION_HELP)
    add_output(parser, "DIR", "the folder for the files")
    add_metrics(parser)
    add_direction(parser)
    add_primary(parser)
    _add_no_combination(parser)
    add_reading(parser)

    parser = commands.add(evaluate, "measure agreement with human scores")
    add_metrics(parser)
    add_direction(parser)
    parser.add_argument("--calibration", metavar="C", help=f"show every variant: {CALIBRATION_HELP}")
    _add_no_combination(parser)
    parser.add_argument("--format", choices=("text", "json", "csv", "latex"))
    add_views(parser)
    add_reading(parser)

    parser = commands.add(intervals, "add intervals on the human scale")
    parser.add_argument("--calibration", required=True, metavar="C", help="a calibration.json")
    parser.add_argument("--level", type=float, help=f"the share of human scores to cover; default: {LEVEL}")
    add_output(parser, "FILE", "a .parquet, .jsonl, .csv or .tsv file")
    add_metric(parser)
    add_direction(parser)
    add_reading(parser)


def add_primary(parser: Parser) -> None:
    parser.add_argument("--primary", choices=VARIANTS, help=f"the primary run; default: {PRIMARY}")


def add_fitting(parser: Parser) -> None:
    parser.add_argument("--k-max", type=float, metavar="K", help=f"the widest ε to try, in σ; default: {Grid.k_max}")
    parser.add_argument("--k-step", type=float, metavar="K", help=f"the step between them; default: {Grid.k_step}")
    about = "fit the combination without regard to which system made a translation"
    parser.add_argument("--no-system-mean", dest="system_mean", nargs=0, const=False, help=about)


def _add_no_combination(parser: Parser) -> None:
    about = "leave out the combined variants, so that only the first metric is needed"
    parser.add_argument("--no-combination", dest="combination", nargs=0, const=False, help=about)


def calibrate(**arguments: Any) -> None:
    calibration = qe_ray.calibrate(**arguments)
    print(text_table(*summaries.widths_table(calibration)))
    if calibration.combinations:
        print(f"\n{summaries.WEIGHTS_NOTE}\n{text_table(*summaries.weights_table(calibration))}")
    print("\nGain over raw scores, × 100, cross-validated by source:")
    print(text_table(*summaries.gains_table(calibration)))
    say(f"Wrote {arguments['output']}")


def submit(**arguments: Any) -> None:
    qe_ray.submit(**arguments)


def evaluate(format: str = "text", **arguments: Any) -> None:
    from qe_ray.commands.evaluate import evaluation_of

    reading = {field.name: arguments.pop(field.name) for field in fields(ReadOptions) if field.name in arguments}
    evaluation = evaluation_of(**arguments, reading=ReadOptions(**reading))
    if format == "json":
        print(json.dumps(evaluation.nested(), indent=1))
    elif format == "text":
        print(summaries.evaluation_text(evaluation))
    else:
        render = csv_table if format == "csv" else latex_table
        print(render(*summaries.evaluation_table(evaluation.rows + evaluation.word_rows)))


def intervals(**arguments: Any) -> None:
    qe_ray.intervals(**arguments)
