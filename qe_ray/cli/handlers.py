"""For each command: call its function, and print its result."""

from __future__ import annotations

import json
from typing import Any

import qe_ray
from qe_ray import summaries
from qe_ray.console import say
from qe_ray.errors import UserError
from qe_ray.formatting import csv_table, latex_table, text_table
from qe_ray.options import COMETKIWI_22, OPEN_MODEL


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
    print(text_table(*summaries.widths_table(result.calibration)))
    if result.evaluation is not None:
        print("\nOn dev, × 100:\n" + text_table(*summaries.evaluation_table(result.evaluation.to_pylist())))


def score(table: list[str] | None = None, **arguments: Any) -> None:
    from qe_ray.cli import comet_score
    from qe_ray.commands.score import scores_file

    if table and "output" not in arguments:
        raise UserError("Say where the scores go, with -o DIR.")
    json_file = comet_score.translate_arguments(arguments, plain_text=not table)
    with scores_file(table or None, **arguments) as (file, signature):
        if not table:
            comet_score.print_results(file, json_file)
        print(signature)
        if "output" in arguments:
            say(f"Wrote {file}")
        elif not json_file:
            say("Add -o DIR or --to_json FILE to keep each segment's score")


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


def verify(table: list[str] | None = None, **arguments: Any) -> None:
    from qe_ray.commands.verify import checks_table

    print(checks_table(qe_ray.verify(table or None, **arguments)))


def fetch(table: list[str] | None = None, **arguments: Any) -> None:
    print("\n".join(qe_ray.fetch(*table or (), **arguments)))


def compare(format: str = "text", **arguments: Any) -> None:
    comparison = qe_ray.compare(**arguments)
    systems, tests = comparison.systems.to_pylist(), comparison.tests.to_pylist()
    if format == "json":
        print(json.dumps({"systems": systems, "tests": tests}, indent=1))
    else:
        print(text_table(*summaries.systems_table(systems)), text_table(*summaries.tests_table(tests)), sep="\n\n")


def rerank(**arguments: Any) -> None:
    qe_ray.rerank(**arguments)


def mbr(**arguments: Any) -> None:
    qe_ray.mbr(**arguments)


def filter(**arguments: Any) -> None:
    counts = qe_ray.filter(**arguments).to_pylist()
    print(text_table(["outcome", "rows"], [[row["outcome"], f"{row['rows']:,}"] for row in counts]))


def intervals(**arguments: Any) -> None:
    qe_ray.intervals(**arguments)
