"""Finds the distinct pairs of some tables, and cuts those that need scoring into units of work."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from qe_ray.errors import UserError
from qe_ray.models.protocol import Model
from qe_ray.scoring.keys import KEY, keys_to_arrow, pair_keys
from qe_ray.scoring.task import Task
from qe_ray.tables.columns import TEXT, as_text, byte_lengths

_READ_BYTES = 2500  # of one text, at most: about 512 tokens
_UNIT_ROWS = 8192


def model_input(batch: pa.Table, fields: tuple[str, ...]) -> pa.Table:
    """What a model reads. A null counts as empty, and so does a language that the table lacks."""
    blank = pa.scalar("", TEXT)
    return pa.table(
        {
            name: pc.fill_null(as_text(batch[name]), blank)
            if name in batch.column_names
            else pa.repeat(blank, len(batch))
            for name in fields
        }
    )


class Pairs:
    """The distinct values of some fields, over the rows of all tasks."""

    def __init__(self, row_keys: bytearray, text_bytes: int) -> None:
        """Empties `row_keys` as soon as it can, since these arrays are what bounds the size of a job."""
        order = np.frombuffer(row_keys, KEY).argsort().astype(np.uint32)
        ordered = np.frombuffer(row_keys, KEY)[order]
        row_keys.clear()
        is_new = np.concatenate([[True], ordered[1:] != ordered[:-1]])
        self.keys = ordered[is_new]  # distinct and sorted
        del ordered
        self.slots = np.empty(len(order), np.uint32)  # each row's index in `keys`
        self.slots[order] = is_new.cumsum(dtype=np.uint32) - 1
        self.mean_bytes = text_bytes / len(order)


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
            raise UserError(f"{task.input.name} changed while it was being read. Run the command again.")

    def units(self, model: Model, pending: np.ndarray, unit_bytes: int) -> Iterator[pa.Table]:
        """Each pending pair once, as its key and its fields."""
        pairs, pending = self.pairs[model.fields], pending.copy()
        carried: list[pa.Table] = []
        for batch, numbers in (each for task in self.tasks for each in self.batches(task)):
            slots = pairs.slots[numbers]
            rows = np.flatnonzero(pending[slots])
            rows = rows[np.sort(np.unique(slots[rows], return_index=True)[1])]
            if not len(rows):
                continue
            pending[slots[rows]] = False
            fresh = model_input(batch, model.fields).take(rows)
            fresh = fresh.append_column("key", keys_to_arrow(pairs.keys[slots[rows]]))
            fresh = pa.concat_tables([*carried, fresh.sort_by("src_text") if model.by_source else fresh])
            cost = np.cumsum(np.maximum(_unit_bytes(fresh.drop_columns("key")), unit_bytes / _UNIT_ROWS))
            start = 0
            for stop in np.flatnonzero(np.diff(cost // unit_bytes)) + 1:
                yield fresh.slice(start, stop - start)
                start = stop
            carried = [fresh.slice(start)]
        yield from carried

    def where(self, model: Model, key: bytes) -> str:
        """The first row with this key."""
        pairs = self.pairs[model.fields]
        row = int(np.argmax(pairs.slots == pairs.keys.searchsorted(np.frombuffer(key, KEY)[0])))
        return next(task.where(row - rows.start) for task, rows in self.tasks.items() if row in rows)


def _read_bytes(texts: pa.Table) -> np.ndarray:
    """How much of each row a model reads, with a little for its special tokens."""
    return np.sum([np.minimum(byte_lengths(column), _READ_BYTES) + 8 for column in texts.columns], axis=0)


def _unit_bytes(texts: pa.Table) -> np.ndarray:
    """The same, but so that a unit of very long texts still fits in memory."""
    return np.maximum(_read_bytes(texts), np.sum([byte_lengths(column) for column in texts.columns], axis=0) // 4)
