"""The commands that run the whole job: demo and run."""

from typing import Any

import qe_ray
from qe_ray import options, summaries
from qe_ray.cli import arguments as shared
from qe_ray.cli.parser import Commands
from qe_ray.formatting import text_table
from qe_ray.options import COMETKIWI_22, OPEN_MODEL


def add_commands(commands: Commands) -> None:
    parser = commands.add("demo", "the whole job on a bundled sample, with an open model", demo, tables=None)
    shared.add_output(parser, "DIR", f"default: {options.DEMO_OUTPUT}", required=False)
    parser.add_argument("--device", choices=options.DEVICES, help="default: a GPU if this machine has one")

    parser = commands.add("run", "the whole job: score, calibrate, evaluate and submit", run, tables=None)
    parser.add_argument("--train", nargs="+", metavar="TABLE", help="rows with human scores, to calibrate on")
    parser.add_argument("--calibration", metavar="C", help=f"in place of --train: {shared.CALIBRATION_HELP}")
    parser.add_argument("--dev", nargs="+", metavar="TABLE", help="rows with human scores, to evaluate on")
    parser.add_argument("--test", nargs="+", metavar="TABLE", help="the rows to submit")
    shared.add_output(parser, "DIR", "a folder or URL; running again resumes")
    shared.add_primary(parser)
    shared.add_fitting(parser)
    shared.add_direction(parser)
    shared.add_scoring(parser)
    shared.add_reading(parser)


def demo(**arguments: Any) -> None:
    print(
        f"This demo scores with the embedding cosine of {OPEN_MODEL}, which is not COMETKiwi.\n"
        "The sample and its scores are model-labelled: its figures show how the job works, not how good a metric is.\n",
        flush=True,
    )
    _print_run(qe_ray.demo(**arguments))
    print(
        f"\nFor the real job, accept the licence at https://huggingface.co/{COMETKIWI_22}, run `hf auth login`, then:\n"
        "  qe-ray run --train train.parquet --dev dev.parquet --test test.parquet -o results"
    )


def run(**arguments: Any) -> None:
    _print_run(qe_ray.run(**arguments))


def _print_run(result: Any) -> None:
    from qe_ray.evaluation.measures import Evaluation

    print(text_table(*summaries.widths_table(result.calibration)))
    if result.evaluation is not None:
        title, header, cells = summaries.evaluation_tables(Evaluation(result.evaluation.to_pylist()))[0]
        print(f"\n{title} on dev, × 100:\n{text_table(header, cells)}")
        print(f"\nThe other measures are in {result.output.rstrip('/')}/report.html and evaluation.json.")
