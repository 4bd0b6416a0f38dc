"""The commands that hold scores against human judgement: calibrate, submit, evaluate and intervals."""

import json
from dataclasses import fields
from typing import Any

import qe_ray
from qe_ray import summaries
from qe_ray.calibration.variants import LEVEL
from qe_ray.cli import arguments as shared
from qe_ray.cli.parser import Commands, Parser
from qe_ray.console import say
from qe_ray.formatting import csv_table, latex_table, text_table
from qe_ray.options import ReadOptions


def add_commands(commands: Commands) -> None:
    parser = commands.add("calibrate", "fit ties, a combination of metrics and intervals to human scores", calibrate)
    shared.add_output(parser, "FILE", "the calibration.json to write")
    parser.add_argument("--languages", nargs="+", metavar="CODE", help="target languages; default: all")
    shared.add_metric(parser, several=True)
    shared.add_fitting(parser)
    _add_no_combination(parser)
    shared.add_reading(parser)

    parser = commands.add("submit", "write IWSLT 2026 submission files")
    parser.add_argument("--calibration", required=True, metavar="C", help=shared.CALIBRATION_HELP)
    shared.add_output(parser, "DIR", "the folder for the files")
    shared.add_metric(parser, several=True)
    shared.add_primary(parser)
    _add_no_combination(parser)
    shared.add_reading(parser)

    parser = commands.add("evaluate", "measure agreement with human scores", evaluate)
    shared.add_metric(parser, several=True)
    parser.add_argument("--calibration", metavar="C", help=f"show every variant: {shared.CALIBRATION_HELP}")
    _add_no_combination(parser)
    shared.add_views(parser)
    shared.add_reading(parser)

    parser = commands.add("intervals", "add intervals on the human scale")
    parser.add_argument("--calibration", required=True, metavar="C", help="a calibration.json")
    parser.add_argument("--level", type=float, help=f"the share of human scores to cover; default: {LEVEL}")
    shared.add_output(parser, "FILE", shared.TABLE_FILE_HELP)
    shared.add_metric(parser)
    shared.add_reading(parser)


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
