"""Checks a calibration that `run` was given against its splits and models, before the long work."""

import copy
import tempfile
from collections.abc import Mapping

import numpy as np

from qe_ray.calibration.calibration import Calibration
from qe_ray.console import say
from qe_ray.models.protocol import Model
from qe_ray.options import COMETKIWI_22, JobOptions, ReadOptions
from qe_ray.runs.splits import Splits
from qe_ray.scoring.folder import JobFolder
from qe_ray.scoring.job import Job
from qe_ray.tables.inputs import Input
from qe_ray.tables.loaded import LoadedTable
from qe_ray.tables.locations import Location

_SAMPLE_ROWS = 24  # of each language: enough to tell a tenfold difference in σ


def check_calibration(
    calibration: Calibration, splits: Splits, models: Mapping[str, Model], options: JobOptions, folder: JobFolder
) -> Calibration:
    """Returns the calibration to use: for `paper`, one that is tied to this copy of COMETKiwi-22."""
    metric, model = next(iter(models.items()))
    if calibration.is_paper and model.is_copy_of(COMETKIWI_22):
        calibration = Calibration.paper(model.signature)
    for loaded in splits.loaded.values():
        calibration.check_table(loaded)
    calibration.check_models([each.signature for each in models.values()])
    if not calibration.check_model(model.signature):
        say(f"{calibration.name} does not say which model it is for, so its scale is checked on a few rows")
        sample = _scored_sample(splits, metric, model, options, folder)
        calibration.check_scale(sample, sample.metric)
    return calibration


def _scored_sample(splits: Splits, metric: str, model: Model, options: JobOptions, folder: JobFolder) -> LoadedTable:
    """The job then reuses these scores."""
    split, loaded = list(splits.loaded.items())[-1]
    task = copy.copy(splits.tasks[split])
    task.chosen_rows = np.zeros(len(loaded), bool)
    for _, rows in loaded.targets.masks():
        task.chosen_rows[np.random.default_rng(0).permutation(np.flatnonzero(rows))[:_SAMPLE_ROWS]] = True
    with tempfile.TemporaryDirectory() as scratch:
        task.output = Location.of(scratch) / "sample.parquet"
        Job([task], {metric: model}, options, folder).run()
        return LoadedTable.read(Input.of(task.output.label, ReadOptions()), metric)
