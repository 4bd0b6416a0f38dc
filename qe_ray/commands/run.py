"""The whole job: check, score, calibrate, submit, evaluate, report."""

from __future__ import annotations

import os
import platform
from dataclasses import asdict, dataclass
from importlib.metadata import version
from typing import Any

import pyarrow as pa

import qe_ray
from qe_ray.calibration.calibration import Calibration
from qe_ray.commands.calibrate import calibrate
from qe_ray.commands.evaluate import evaluation_of
from qe_ray.commands.splits import Splits
from qe_ray.commands.submit import submit
from qe_ray.console import say
from qe_ray.errors import UserError
from qe_ray.models.recipe import Recipe
from qe_ray.options import VARIANTS, Grid, ReadOptions, ScoreOptions
from qe_ray.report.evaluation import write_unlabelled_report
from qe_ray.scoring.job import score_tables
from qe_ray.scoring.placement import make_recipe
from qe_ray.stopwatch import Stopwatch
from qe_ray.submission import file_names, runs
from qe_ray.tables.inputs import TableLike
from qe_ray.tables.locations import PathLike
from qe_ray.tables.outputs import OutputFolder, output_location, write_json

FORMAT = 1
CALIBRATION, EVALUATION, REPORT, RECORD = "calibration.json", "evaluation.json", "report.html", "run.json"


@dataclass(frozen=True)
class RunResult:
    output: str
    calibration: Calibration
    evaluation: pa.Table | None  # of each variant on dev
    submission: pa.Table | None  # of test
    record: dict[str, Any]  # run.json


def run(
    *,
    output: PathLike,
    train: TableLike = None,
    calibration: Calibration | PathLike | None = None,
    dev: TableLike = None,
    test: TableLike = None,
    primary: str = "round",
    **options: Any,
) -> RunResult:
    """Scores the splits with one pool, calibrates on `train`, evaluates on `dev` and submits `test`.

    Other keywords are those of `ScoreOptions`, `Grid` and `ReadOptions`.
    """
    scoring, grid, reading = ScoreOptions.take(options), Grid.take(options), ReadOptions.take_last(options)
    if (train is None) == (calibration is None):
        raise UserError("Give either --train, to fit a calibration, or --calibration, to use one.")
    if train is None and dev is None and test is None:
        raise UserError("There is nothing to score. Add --dev or --test.")
    if scoring.on_error != "stop":
        raise UserError("A submission needs a score for every row, so only `score` can skip errors.")

    stopwatch, location = Stopwatch(), output_location(output)
    with stopwatch.stage("check"):
        fitted = None if calibration is None else Calibration.of(calibration)
        splits = Splits({"train": train, "dev": dev, "test": test}, reading, fitted)
        inputs = splits.files + (fitted.files if fitted else [])
        folder, submitted = (
            OutputFolder(location, "run", inputs),
            OutputFolder(location / "submission", "submit", inputs),
        )
        in_place = bool(fitted and fitted.file and fitted.file.same_file(location / CALIBRATION))
        names = [f"{split}.parquet" for split in splits.read] + [CALIBRATION] * (not in_place)
        names += [EVALUATION] * (dev is not None) + [REPORT, RECORD]
        folder.check(names)
        run_names = runs((name for name in VARIANTS if name != "shared" or not fitted or fitted.shared), primary)
        if test is not None:
            submitted.check(file_names(run_names, splits.read["test"].pairs))
        recipe = make_recipe(scoring)
        model_is_known = not fitted or fitted.check_model(recipe.signature)

    with folder.held():
        if fitted and not model_is_known:
            splits.check_scale(fitted, recipe, scoring, location)

        def remove_earlier_results() -> None:
            submitted.begin([])
            folder.begin(names)

        tasks = splits.tasks(location)
        summary = score_tables(list(tasks.values()), recipe, scoring, location, stopwatch, remove_earlier_results)
        scores = {split: task.output.label for split, task in tasks.items()}
        with stopwatch.stage("calibrate"):
            fitted = fitted or calibrate(scores["train"], languages=splits.languages, **asdict(grid))
            if not in_place:
                fitted.save(location / CALIBRATION)
        with stopwatch.stage("submit"):
            submission = (
                None if test is None else submit(scores["test"], fitted, submitted.location.label, primary=primary)
            )
        with stopwatch.stage("evaluate"):
            evaluation = None
            if dev is None:
                write_unlabelled_report(location / REPORT, scores.get("test") or scores["train"], fitted)
            else:
                found = evaluation_of(scores["dev"], calibration=fitted, report=(location / REPORT).label)
                write_json(location / EVALUATION, found.nested())
                evaluation = pa.Table.from_pylist(found.rows)
        record = _record(
            recipe, scoring, primary=primary, calibration=fitted.name if train is None else None, **asdict(grid)
        )
        record |= {"inputs": splits.described(), **summary.described(), "seconds": stopwatch.seconds}
        write_json(location / RECORD, record)  # last, so that a folder that has it is whole
    say(f"Wrote {location}")
    return RunResult(os.fspath(output), fitted, evaluation, submission, record)


def _record(recipe: Recipe, scoring: ScoreOptions, **settings: Any) -> dict[str, Any]:
    packages = (
        "torch",
        "ray",
        "numba",
        "numpy",
        "pyarrow",
        "tokenizers",
        *["unbabel-comet"] * (recipe.engine == "comet"),
    )
    resolved = {"model": recipe.checkpoint.name, "engine": recipe.signature.engine}
    resolved |= {name: getattr(recipe, name) for name in ("device", "precision", "use_reference")}
    return {
        "format": FORMAT,
        "signature": asdict(recipe.signature),
        "settings": vars(scoring) | resolved | settings,
        "versions": {"qe-ray": qe_ray.__version__, "python": platform.python_version()}
        | {name: version(name) for name in packages},
    }
