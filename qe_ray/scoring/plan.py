"""Finds the distinct pairs of some tables, and cuts those that need scoring into units of work."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from qe_ray.errors import UserError
from qe_ray.models.protocol import Model
from qe_ray.scoring.keys import KEY, keys_to_arrow, pair_keys
from qe_ray.scoring.task import Task
from qe_ray.tables.clips import AUDIO, CLIP_KEY, clip_key
from qe_ray.tables.columns import TEXT, as_text, byte_lengths, with_columns

_READ_BYTES = 2500  # of one text, at most: about 512 tokens
_CLIP_BYTES = 2500  # a clip counts as this much text, whatever its length and format
_UNIT_ROWS = 65536
_UNIT_AUDIO_BYTES = 32 << 20  # a unit ends once its sound files take this much


def model_input(batch: pa.Table, fields: tuple[str, ...]) -> pa.Table:
    """What a model reads, with the clip's key in place of audio.

    A null counts as empty, and so does a language that the table lacks.
    """
    blank = pa.scalar("", TEXT)

    def column(name: str) -> pa.Array | pa.ChunkedArray:
        if name not in batch.column_names:
            return pa.repeat(blank, len(batch))
        return pc.fill_null(as_text(batch[name]), blank)

    return pa.table({name: column(CLIP_KEY if name == AUDIO else name) for name in fields})


class Pairs:
    """The distinct values of some fields, over the rows of all tasks."""

    def __init__(self, row_keys: bytearray, text_bytes: int) -> None:
        """Empties `row_keys` as soon as it can, since these arrays are what bounds the size of a job."""
        order = np.frombuffer(row_keys, KEY).argsort().astype(np.uint32)
        ordered = np.frombuffer(row_keys, KEY)[order]
        row_keys.clear()
        is_new = np.ones(len(ordered), bool)
        is_new[1:] = ordered[1:] != ordered[:-1]
        self.keys = ordered[is_new]  # distinct and sorted
        del ordered
        self.slots = np.empty(len(order), np.uint32)  # each row's index in `keys`
        self.slots[order] = is_new.cumsum(dtype=np.uint32) - 1
        self.mean_bytes = text_bytes / max(len(order), 1)


class Plan:
    """One pass over the tasks. Models that read the same fields share their pairs."""

    def __init__(self, tasks: Sequence[Task], models: Iterable[Model]) -> None:
        row_keys = {model.fields: bytearray() for model in models}
        text_bytes = dict.fromkeys(row_keys, 0)
        self.tasks: dict[Task, range] = {}  # with the numbers of their rows
        self.rows = 0
        for task in tasks:
            start = self.rows
            for batch in task.batches():
                self.rows += len(batch)
                for fields, keys in row_keys.items():
                    texts = model_input(batch, fields)
                    keys += pair_keys(texts)
                    text_bytes[fields] += int(_read_bytes(texts).sum())
            self.tasks[task] = range(start, self.rows)
        self.pairs = {fields: Pairs(keys, text_bytes[fields]) for fields, keys in row_keys.items()}

    def batches(self, task: Task) -> Iterator[tuple[pa.Table, slice]]:
        """The task's rows in order, with their numbers."""
        start, stop = self.tasks[task].start, self.tasks[task].stop
        for batch in task.batches():
            start += len(batch)
            if start > stop:
                break
            yield batch, slice(start - len(batch), start)
        if start != stop:
            raise _changed(task.input.name)

    def units(self, model: Model, pending: np.ndarray, unit_bytes: int) -> Iterator[pa.Table]:
        """Each pending pair once, as its key and its fields. Audio is read only as its unit is asked for."""
        if AUDIO in model.fields:
            return self._audio_units(model, pending.copy(), unit_bytes)
        return self._text_units(model, pending.copy(), unit_bytes)

    def where(self, model: Model, key: bytes) -> str:
        """The first row with this key."""
        pairs = self.pairs[model.fields]
        row = int(np.argmax(pairs.slots == pairs.keys.searchsorted(np.frombuffer(key, KEY)[0])))
        return next(task.where(row - rows.start) for task, rows in self.tasks.items() if row in rows)

    def _take_pending(self, task: Task, model: Model, pending: np.ndarray) -> Iterator[tuple[pa.Table, np.ndarray]]:
        """The first row of each pending pair, which is then pending no more, with the rows' numbers in the task."""
        pairs = self.pairs[model.fields]
        for batch, numbers in self.batches(task):
            slots = pairs.slots[numbers]
            rows = np.flatnonzero(pending[slots])
            rows = rows[np.sort(np.unique(slots[rows], return_index=True)[1])]
            if len(rows):
                pending[slots[rows]] = False
                fresh = model_input(batch, model.fields).take(rows)
                fresh = fresh.append_column("key", keys_to_arrow(pairs.keys[slots[rows]]))
                yield fresh, rows + (numbers.start - self.tasks[task].start)

    def _text_units(self, model: Model, pending: np.ndarray, unit_bytes: int) -> Iterator[pa.Table]:
        shared_text = "src_text" if "src_text" in model.fields else "ref_text"
        carried: list[pa.Table] = []
        for fresh, _ in (each for task in self.tasks for each in self._take_pending(task, model, pending)):
            fresh = pa.concat_tables([*carried, fresh.sort_by(shared_text) if model.by_source else fresh])
            cost = np.cumsum(np.maximum(_share_of_unit(fresh.drop_columns("key")), unit_bytes / _UNIT_ROWS))
            start = 0
            for stop in (np.flatnonzero(np.diff(cost // unit_bytes)) + 1).tolist():
                yield fresh.slice(start, stop - start)
                start = stop
            carried = [fresh.slice(start)]
        yield from carried

    def _audio_units(self, model: Model, pending: np.ndarray, unit_bytes: int) -> Iterator[pa.Table]:
        rows: list[pa.Table] = []
        cost = size = 0
        for row in (row for task in self.tasks for row in self._rows_with_audio(task, model, pending)):
            rows.append(row)
            cost += _read_bytes(row.drop_columns("key"))[0]
            size += row.nbytes
            if cost >= unit_bytes or size >= _UNIT_AUDIO_BYTES:
                yield pa.concat_tables(rows).combine_chunks()
                rows, cost, size = [], 0, 0
        if rows:
            yield pa.concat_tables(rows).combine_chunks()

    def _rows_with_audio(self, task: Task, model: Model, pending: np.ndarray) -> Iterator[pa.Table]:
        """Each pending row as a table of its own, with the sound file in place of its key."""
        clips = enumerate(task.clips())
        for fresh, numbers in self._take_pending(task, model, pending):
            for index, (number, key) in enumerate(zip(numbers, fresh[AUDIO].to_pylist(), strict=True)):
                if not key:  # its clip is missing, so it stays unscored
                    continue
                read_clip = next((read_clip for row, read_clip in clips if row == number), None)
                if read_clip is None or clip_key(content := read_clip()) != key:
                    raise _changed(f"The audio of {task.where(number)}")
                yield with_columns(fresh.slice(index, 1), {AUDIO: pa.array([content], pa.large_binary())})


def _changed(what: str) -> UserError:
    return UserError(f"{what} changed while it was being read. Run the command again.")


def _read_bytes(texts: pa.Table) -> np.ndarray:
    """How much of each row a model reads, with a little for its special tokens."""
    lengths = [
        np.full(len(texts), _CLIP_BYTES) if name == AUDIO else np.minimum(byte_lengths(texts[name]), _READ_BYTES) + 8
        for name in texts.column_names
    ]
    return np.sum(lengths, axis=0)


def _share_of_unit(texts: pa.Table) -> np.ndarray:
    """What each row counts for. A very long text counts for more than is read of it, so that a unit fits in memory."""
    return np.maximum(_read_bytes(texts), np.sum([byte_lengths(column) for column in texts.columns], axis=0) // 4)
