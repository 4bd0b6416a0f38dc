"""`run`'s train, dev and test tables, checked against each other before anything is scored."""

from __future__ import annotations

import tempfile
from typing import Any

import numpy as np

from qe_ray.calibration.calibration import Calibration
from qe_ray.calibration.fitting import trainable_languages
from qe_ray.console import say
from qe_ray.evaluation.measures import human_ranks
from qe_ray.formatting import counted
from qe_ray.models.recipe import Recipe
from qe_ray.options import ReadOptions, ScoreOptions
from qe_ray.scoring.job import score_tables
from qe_ray.scoring.plan import Task
from qe_ray.stopwatch import Stopwatch
from qe_ray.tables.inputs import Input, TableLike
from qe_ray.tables.loaded import LABELLED, LANGUAGES, LoadedTable
from qe_ray.tables.locations import Location
from qe_ray.tables.metrics import DEFAULT_METRIC

_SAMPLE_ROWS = 24  # of each language: enough to tell a tenfold difference in σ


class Splits:
    def __init__(self, tables: dict[str, TableLike], reading: ReadOptions, calibration: Calibration | None) -> None:
        sources = {split: Input.of(table, reading) for split, table in tables.items() if table is not None}
        self.read = {
            split: LoadedTable.read(table_input, None, LANGUAGES if split == "test" else LABELLED)
            for split, table_input in sources.items()
        }
        targets = {split: dict(loaded.targets.masks()) for split, loaded in self.read.items()}
        used = sorted({code for split, codes in targets.items() if split != "train" for code in codes})
        if "dev" in self.read:
            human_ranks(self.read["dev"].labelled(quiet=True))
        self._rows: dict[str, np.ndarray] = {}
        if calibration:
            for split, codes in targets.items():
                calibration.check_languages(codes, sources[split].name)
            self.languages = used
            return
        self.languages = trainable_languages(self.read["train"].labelled(quiet=True), used or None)
        rows = self._rows["train"] = np.any([targets["train"][code] for code in self.languages], axis=0)
        if not rows.all():
            skipped = counted(int((~rows).sum()), "training row")
            say(f"Skipping {skipped} with a target other than {', '.join(self.languages)}")

    @property
    def files(self) -> list[Location]:
        return [file for loaded in self.read.values() for file in loaded.files]

    def tasks(self, folder: Location) -> dict[str, Task]:
        return {
            split: Task(loaded.input, folder / f"{split}.parquet", self._rows.get(split))
            for split, loaded in self.read.items()
        }

    def described(self) -> dict[str, Any]:
        return {
            split: {"files": [str(file) for file in loaded.files], "rows": len(loaded)}
            | {"skipped": int((~self._rows[split]).sum()) if split in self._rows else 0}
            for split, loaded in self.read.items()
        }

    def check_scale(self, calibration: Calibration, recipe: Recipe, options: ScoreOptions, folder: Location) -> None:
        """For a calibration that does not name its model: scores a few rows, which the job then reuses."""
        say(f"{calibration.name} does not say which model it is for: checking its scale on a few rows")
        loaded = list(self.read.values())[-1]
        rows = np.zeros(len(loaded), bool)
        for _, own in loaded.targets.masks():
            rows[np.random.default_rng(0).permutation(np.flatnonzero(own))[:_SAMPLE_ROWS]] = True
        with tempfile.TemporaryDirectory() as scratch:
            task = Task(loaded.input, Location.of(scratch) / "sample.parquet", rows, LANGUAGES)
            score_tables([task], recipe, options, folder, Stopwatch(), lambda: None)
            sample = LoadedTable.read(Input.of(task.output.label, ReadOptions()), DEFAULT_METRIC)
        calibration.check_scale(sample, sample.metric)
