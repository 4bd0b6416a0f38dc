"""The whole job, in six steps: check, score, calibrate, submit, evaluate, record."""

import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import pyarrow as pa

from qe_ray.calibration.calibration import Calibration
from qe_ray.calibration.variants import PRIMARY, Grid
from qe_ray.commands.calibrate import calibrate
from qe_ray.commands.evaluate import evaluation_of
from qe_ray.commands.submit import submit
from qe_ray.console import say
from qe_ray.errors import UserError
from qe_ray.options import COMETKIWI_22, JobOptions, ModelOptions, ReadOptions
from qe_ray.report.evaluation import write_unlabelled_report
from qe_ray.runs.folder import RunFolder
from qe_ray.runs.given_calibration import check_calibration
from qe_ray.runs.record import run_record
from qe_ray.runs.splits import Splits
from qe_ray.scoring.job import Job
from qe_ray.scoring.models import ModelsLike, open_models
from qe_ray.stopwatch import Stopwatch
from qe_ray.tables.inputs import Input, TableLike
from qe_ray.tables.locations import PathLike
from qe_ray.tables.metrics import Names
from qe_ray.tables.outputs import write_json


@dataclass(frozen=True)
class RunResult:
    """What `run` wrote to its folder."""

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
    model: ModelsLike = COMETKIWI_22,
    primary: str = PRIMARY,
    k_max: float = Grid.k_max,
    k_step: float = Grid.k_step,
    system_mean: bool = True,
    lower_is_better: Names = (),
    higher_is_better: Names = (),
    use_reference: bool = False,
    device: str = ModelOptions.device,
    precision: str | None = None,
    engine: str = ModelOptions.engine,
    batch_tokens: int | None = None,
    long: str = ModelOptions.long,
    llm_url: str | None = None,
    llm_concurrency: int = ModelOptions.llm_concurrency,
    prompt: PathLike | None = None,
    actors: int | None = None,
    address: str | None = None,
    gpu_wait: float = JobOptions.gpu_wait,
    columns: Mapping[str, str] | None = None,
    src_lang: str | None = None,
    tgt_lang: str | None = None,
    encoding: str | None = None,
) -> RunResult:
    """Scores the splits, calibrates on `train`, submits `test` and evaluates on `dev`.

    With several models, the variants are those of the first, and the combination uses them all.
    """
    if (train is None) == (calibration is None):
        raise UserError("Give either --train, to fit a calibration, or --calibration, to use one.")
    if train is None and dev is None and test is None:
        raise UserError("There is nothing to score. Add --dev or --test.")
    reading = ReadOptions(encoding, columns or {}, src_lang, tgt_lang)
    model_options = ModelOptions(engine, device, precision, batch_tokens, long, llm_url, llm_concurrency, prompt)
    job_options = JobOptions(actors, address, gpu_wait)
    fitting: dict[str, Any] = asdict(Grid(k_max, k_step)) | {"system_mean": system_mean}
    direction: dict[str, Any] = {"lower_is_better": lower_is_better, "higher_is_better": higher_is_better}
    stopwatch = Stopwatch()

    with stopwatch.stage("check"):
        models = open_models(model, model_options, job_options, use_reference)
        given = None if calibration is None else Calibration.of(calibration)
        tables = {"train": train, "dev": dev, "test": test}
        inputs = {split: Input.of(table, reading) for split, table in tables.items() if table is not None}

    folder = RunFolder(output, inputs, given)
    with folder.held():
        with stopwatch.stage("check"):
            splits = Splits(inputs, models, folder)
            splits.check(models, **direction)
            folder.check_submission(primary, splits.loaded.get("test"))
            if given:
                given = check_calibration(given, splits, models, job_options, folder)

        job = Job(list(splits.tasks.values()), models, job_options, folder, stopwatch)
        folder.remove_earlier_results()
        summary = job.run()

        with stopwatch.stage("calibrate"):
            fitted = given or calibrate(
                folder.scores("train"),
                metric=list(models),
                languages=splits.languages,
                k_max=k_max,
                k_step=k_step,
                system_mean=system_mean and splits.later_splits_name_systems,
                **direction,
            )
            folder.save_calibration(fitted)
            # A calibration finds its own columns by their signatures, if it has those.
            metrics = None if fitted.signature else list(models)[: len(fitted.metrics)]

        with stopwatch.stage("submit"):
            submission = None
            if test is not None:
                submission = submit(
                    folder.scores("test"),
                    fitted,
                    folder.submission.location,
                    metric=metrics,
                    primary=primary,
                    **direction,
                )

        with stopwatch.stage("evaluate"):
            dev_evaluation = None
            if dev is None:
                write_unlabelled_report(folder.report, folder.scores("train" if test is None else "test").label, fitted)
            else:
                evaluation = evaluation_of(
                    folder.scores("dev"), metrics, calibration=fitted, report=folder.report, **direction
                )
                write_json(folder.evaluation, evaluation.nested())
                dev_evaluation = evaluation.table()

        settings = asdict(job_options) | fitting | {"primary": primary, "calibration": given and given.name}
        record = run_record(models, model_options, settings, splits, summary, stopwatch)
        write_json(folder.record, record)  # last, so that a folder that has it is whole
    say(f"Wrote {os.fspath(output)}")
    return RunResult(os.fspath(output), fitted, dev_evaluation, submission, record)
