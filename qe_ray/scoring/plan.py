"""One pass over the inputs: checks them, parks their rows on disk and finds the distinct pairs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from qe_ray.errors import UserError
from qe_ray.scoring.keys import KEY, keys_to_arrow, pair_keys
from qe_ray.tables.columns import Wanted, byte_lengths, refuse_long_segments
from qe_ray.tables.inputs import Input
from qe_ray.tables.locations import Location
from qe_ray.tables.spool import Spool

_READ_BYTES = 2500  # of one text, at most: about 512 tokens
_UNIT_ROWS = 8192


@dataclass(frozen=True)
class Task:
    """One table to score, and where its scores go."""

    input: Input
    output: Location
    rows: np.ndarray | None = None  # a mask of the rows to take
    keep: tuple[str, ...] | None = None  # the input's columns to write; all by default


@dataclass
class PlannedTask:
    task: Task
    spool: Spool
    rows: slice  # in the rows of all tasks


class Plan:
    def __init__(self, tasks: Sequence[Task], fields: tuple[str, ...], scratch: Path) -> None:
        self.fields = fields
        self.tasks: list[PlannedTask] = []
        self._text_bytes = 0
        keys = bytearray()
        for number, task in enumerate(tasks):
            spool, start = Spool(scratch / f"rows-{number}"), len(keys) // KEY.itemsize
            for batch in self._checked_batches(task):
                keys += pair_keys(self.texts(batch))
                spool.append(batch)
            rows = slice(start, len(keys) // KEY.itemsize)
            self.tasks.append(PlannedTask(task, spool, rows))

        by_row = np.frombuffer(keys, KEY)
        order = by_row.argsort().astype(np.uint32)
        ordered = by_row[order]
        del by_row, keys  # these arrays are what bounds the size of a job
        is_new = np.concatenate([[True], ordered[1:] != ordered[:-1]])
        self.keys = ordered[is_new]  # distinct and sorted
        del ordered
        self.slots = np.empty(len(order), np.uint32)  # each row's index in `keys`
        self.slots[order] = is_new.cumsum(dtype=np.uint32) - 1

    @property
    def bytes_per_pair(self) -> float:
        return self._text_bytes / len(self.slots)

    def texts(self, batch: pa.Table) -> pa.Table:
        """What the model reads. A null counts as empty."""
        return pa.table({name: pc.fill_null(batch[name], "") for name in self.fields})

    def batches(self, planned: PlannedTask) -> Iterator[tuple[pa.Table, np.ndarray]]:
        """The task's rows in order, with their slots."""
        start = planned.rows.start
        for batch in planned.spool:
            yield batch, self.slots[start : start + len(batch)]
            start += len(batch)

    def units(self, pending: np.ndarray, unit_bytes: int, by_source: bool) -> Iterator[pa.Table]:
        """Each pending slot once, as its key and texts. `by_source` brings a source's rows together."""
        pending = pending.copy()
        carried: list[pa.Table] = []
        for batch, slots in (pair for planned in self.tasks for pair in self.batches(planned)):
            rows = np.flatnonzero(pending[slots])
            rows = rows[np.sort(np.unique(slots[rows], return_index=True)[1])]
            if not len(rows):
                continue
            pending[slots[rows]] = False
            fresh = self.texts(batch).take(rows).append_column("key", keys_to_arrow(self.keys[slots[rows]]))
            fresh = pa.concat_tables([*carried, fresh.sort_by("src_text") if by_source else fresh])
            cost = np.cumsum(np.maximum(_read_bytes(fresh, self.fields), unit_bytes / _UNIT_ROWS))
            start = 0
            for stop in np.flatnonzero(np.diff(cost // unit_bytes)) + 1:
                yield fresh.slice(start, stop - start)
                start = stop
            carried = [fresh.slice(start)]
        yield from carried

    def where(self, key: np.ndarray) -> str:
        """The first row with this key."""
        row = int(np.argmax(self.slots == self.keys.searchsorted(key)))
        planned = next(planned for planned in self.tasks if row < planned.rows.stop)
        task, row = planned.task, row - planned.rows.start
        return task.input.where(row if task.rows is None else int(np.flatnonzero(task.rows)[row]))

    def _checked_batches(self, task: Task) -> Iterator[pa.Table]:
        start = 0
        wanted = Wanted((*self.fields, *(task.keep or ())), everything=task.keep is None)
        for batch in task.input.batches(wanted):
            refuse_long_segments(batch, self.fields, task.input.where, start)
            mask = None if task.rows is None else task.rows[start : start + len(batch)]
            start += len(batch)
            if mask is not None and len(mask) < len(batch):
                break
            batch = batch if mask is None else batch.filter(mask)
            self._text_bytes += int(_read_bytes(batch, self.fields).sum())
            yield batch
        if task.rows is not None and start != len(task.rows):
            raise UserError(f"{task.input.name} changed while it was being read. Run the command again.")


def _read_bytes(batch: pa.Table, fields: tuple[str, ...]) -> np.ndarray:
    """How much of each row the model reads, with a little for its special tokens."""
    return np.sum([np.minimum(byte_lengths(batch[name]), _READ_BYTES) + 8 for name in fields], axis=0)
