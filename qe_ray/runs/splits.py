"""`run`'s train, dev and test tables, read once and checked against each other before anything is scored."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow.compute as pc

from qe_ray.calibration.fitting import trainable_languages
from qe_ray.console import say
from qe_ray.errors import UserError
from qe_ray.evaluation.measures import whole_document_note
from qe_ray.formatting import counted
from qe_ray.models.protocol import Model
from qe_ray.runs.folder import RunFolder
from qe_ray.scoring.task import Task, wanted_by
from qe_ray.tables.columns import LANGUAGES, concatenated
from qe_ray.tables.inputs import Input
from qe_ray.tables.loaded import LABELLED, LoadedTable
from qe_ray.tables.metrics import Metric, Names

_CHECKED_COLUMNS = (*LABELLED, "src_text", "tgt_text", "tgt_system")


class Splits:
    """A task to score for each split, and the columns of each that the checks need."""

    def __init__(self, inputs: Mapping[str, Input], models: Mapping[str, Model], folder: RunFolder) -> None:
        self.tasks: dict[str, Task] = {}
        self.loaded: dict[str, LoadedTable] = {}
        for split, table_input in inputs.items():
            say(f"Reading the {split} split")
            required = LANGUAGES if split == "test" else LABELLED
            self.tasks[split] = Task(table_input, folder.scores(split), models, folder.spool(), required=required)
            self.loaded[split] = _checked_columns(self.tasks[split])
        later = [loaded for split, loaded in self.loaded.items() if split != "train"]
        self.languages = sorted({code for loaded in later for code, _ in loaded.targets.masks()})
        self.later_splits_name_systems = all(loaded.has("tgt_system") for loaded in later)
        if "train" in self.loaded:
            self._choose_training_rows()

    def check(self, models: Mapping[str, Model], lower_is_better: Names, higher_is_better: Names) -> None:
        """Refuses now what the steps after scoring would refuse, and splits whose scores would mean nothing."""
        coming = [Metric(name, np.empty(0), model.signature) for name, model in models.items()]
        replace(next(iter(self.loaded.values())), metrics=coming).directed(lower_is_better, higher_is_better)
        if "dev" in self.loaded:
            self.loaded["dev"].labelled(quiet=True)
        texts = [name for name in wanted_by(models.values()).required if name in ("src_text", "tgt_text")]
        for split, loaded in self.loaded.items():
            chosen = self.tasks[split].chosen_rows
            _refuse_mostly_empty(loaded if chosen is None else loaded.only(chosen), texts)
            if split != "test" and (note := whole_document_note(loaded)):
                say(note)

    def _choose_training_rows(self) -> None:
        train = self.loaded["train"]
        self.languages = trainable_languages(train.labelled(quiet=True), self.languages or None)
        rows = np.any([mask for code, mask in train.targets.masks() if code in self.languages], axis=0)
        if not rows.all():
            self.tasks["train"].chosen_rows = rows
            skipped = counted(int((~rows).sum()), "training row")
            say(f"Skipping {skipped} with a target other than {', '.join(self.languages)}")

    def for_record(self) -> dict[str, Any]:
        return {
            split: {"files": [str(file) for file in task.input.files], "rows": len(self.loaded[split])}
            | {"skipped": 0 if task.chosen_rows is None else int((~task.chosen_rows).sum())}
            for split, task in self.tasks.items()
        }


def _checked_columns(task: Task) -> LoadedTable:
    """This is the task's first pass, which also parks its rows for scoring."""
    table = concatenated(
        [batch.select([name for name in _CHECKED_COLUMNS if name in batch.column_names]) for batch in task.batches()]
    )
    return LoadedTable(task.input, table, [], np.arange(len(table)))


def _refuse_mostly_empty(loaded: LoadedTable, columns: Iterable[str]) -> None:
    for column in columns:
        blank = np.asarray(pc.equal(pc.utf8_trim_whitespace(pc.fill_null(loaded.table[column], "")), ""))
        for pair, rows in loaded.pairs.masks():
            if blank[rows].mean() > 0.5:
                raise UserError(
                    f"{column} is empty in {blank[rows].sum():,} of the {counted(rows.sum(), 'row')} of {pair} in "
                    f"{loaded.input.name}, so their scores would mean nothing. Fill it in, or name the column that "
                    f"holds the text with --column {column}=YOUR_NAME."
                )
