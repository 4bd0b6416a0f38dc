"""Transcription as a job. It differs from scoring only in the columns that it reads and writes, and in its messages."""

from collections import Counter
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from qe_ray.console import say
from qe_ray.errors import UserError
from qe_ray.models.protocol import LANGUAGE_FIELDS
from qe_ray.models.whisper import WhisperModel
from qe_ray.scoring.job import Job
from qe_ray.scoring.plan import model_input
from qe_ray.scoring.results import Results
from qe_ray.scoring.summary import Wording, listed_flags
from qe_ray.scoring.task import Task
from qe_ray.tables.clips import AUDIO, AUDIO_PATH
from qe_ray.tables.columns import TEXT, Wanted, with_columns, with_results
from qe_ray.tables.inputs import Input
from qe_ray.tables.locations import Location
from qe_ray.tables.parquet import signed
from qe_ray.tables.spool import Spool
from qe_ray.tables.writers import write_table

_FLAGS = "transcript_flags"
_ROWS_NAMED = 5  # for each flag


class TranscriptionTask(Task):
    """A table to transcribe. It needs only its audio, and a column that would be overwritten is renamed instead."""

    def __init__(self, table_input: Input, output: Location, whisper: WhisperModel, spool: Spool) -> None:
        super().__init__(table_input, output, {"whisper": whisper}, spool)
        self._whisper = whisper

    def _columns_read(self) -> Wanted:
        return Wanted(optional=(AUDIO, AUDIO_PATH, "src_text", *LANGUAGE_FIELDS))

    def _check(self, batch: pa.Table, first_row: int) -> None:
        spellings = model_input(batch, ("src_lang",))["src_lang"].to_pylist()
        for spelling in dict.fromkeys(spellings):
            try:
                self._whisper.language_token(spelling)
            except UserError as error:
                raise UserError(f"{self.input.where(first_row + spellings.index(spelling))}: {error}") from error


class TranscriptionJob(Job):
    """One task and one model, which gives the details `transcript` and `transcript_flags`."""

    wording = Wording("clip", "Transcribing", "transcribed")

    def write(self) -> None:
        (task,), (results,) = self.plan.tasks, self.results.values()
        kept = task.kept_columns(task.schema.names)
        header = with_results(task.schema.empty_table().select(kept), _added_columns(results, slice(0, 0)))
        written_names = header.column_names[: len(kept)]
        flagged: Counter[str] = Counter()

        def batches() -> Iterator[pa.Table]:
            for batch, rows in self.plan.batches(task):
                added = _added_columns(results, rows)
                _name_flagged_rows(added[_FLAGS], task, rows.start, flagged)
                yield with_columns(batch.select(kept).rename_columns(written_names), added)

        task.written_schema = signed(header.schema, task.input.signatures)
        write_table(task.output, task.written_schema, batches())
        if flagged:
            say(f"Flagged rows: {listed_flags(flagged)}")
        if scored := ", ".join(task.input.signatures):
            say(f"The scores in {scored} were made with the earlier src_text, so score the table again")


def _added_columns(results: Results, rows: slice) -> dict[str, pa.ChunkedArray]:
    taken = results.take(rows)
    return {
        "src_text": taken["transcript"].cast(TEXT),
        "transcript_confidence": taken["qe_score"],
        _FLAGS: pc.fill_null(taken[_FLAGS], pa.scalar(["unreadable"], taken[_FLAGS].type)),
    }


def _name_flagged_rows(flags: pa.ChunkedArray, task: Task, first_row: int, flagged: Counter[str]) -> None:
    """Counts them in `flagged`, and names the first few of each kind."""
    for row, flag in zip(pc.list_parent_indices(flags).to_pylist(), pc.list_flatten(flags).to_pylist(), strict=True):
        flagged[flag] += 1
        if flagged[flag] <= _ROWS_NAMED:
            say(f"{task.where(first_row + row)} is flagged {flag}")
