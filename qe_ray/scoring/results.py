"""One model's results for the distinct pairs of a job."""

import time

import numpy as np
import pyarrow as pa

from qe_ray.models.protocol import Model
from qe_ray.scoring.journal import Journal
from qe_ray.scoring.keys import keys_from_arrow
from qe_ray.scoring.parts import Parts
from qe_ray.scoring.plan import Plan
from qe_ray.tables.locations import Location

_SAVE_SECONDS = 3  # between parts, at least, so that a fast job writes few files


class Results:
    """Starts with what earlier runs finished, and saves what is added as new parts."""

    def __init__(self, plan: Plan, model: Model, parts_folder: Location, run: str | None = None) -> None:
        self.model, self.pairs, self.parts = model, plan.pairs[model.fields], Parts(parts_folder, model, run)
        self._position = np.full(len(self.pairs.keys), -1, np.int32)  # of each pair, in the kept tables
        self._kept = [self.parts.schema.empty_table().drop_columns("key")]
        self.count = 0
        self._unsaved: list[pa.Table] = []
        self._saved_at = 0.0
        if model.concurrency:
            Journal(self.parts).recover()
        for table in self.parts.read():
            self._keep(table)

    @property
    def pending(self) -> np.ndarray:
        return self._position < 0

    @property
    def pending_count(self) -> int:
        return len(self._position) - self.count

    @property
    def pending_bytes(self) -> float:
        return self.pending_count * self.pairs.mean_bytes

    def add(self, table: pa.Table) -> int:
        """Returns how many of its pairs are new."""
        if not self.model.concurrency:  # a server's answers were saved as they arrived
            self._unsaved.append(table)
        if time.monotonic() - self._saved_at >= _SAVE_SECONDS:
            self.save()
        return self._keep(table)

    def save(self) -> None:
        unsaved, self._unsaved = self._unsaved, []
        if unsaved:
            self.parts.save(pa.concat_tables(unsaved))
        self._saved_at = time.monotonic()

    def take(self, rows: slice) -> pa.Table:
        """The results for these rows of the plan; nulls for a row without any."""
        if len(self._kept) > 1:
            self._kept = [pa.concat_tables(self._kept).combine_chunks()]
        positions = self._position[self.pairs.slots[rows]]
        return self._kept[0].take(pa.array(positions, mask=positions < 0))

    def _keep(self, table: pa.Table) -> int:
        keys, known = keys_from_arrow(table["key"]), self.pairs.keys
        if not len(known):
            return 0
        slots = np.minimum(known.searchsorted(keys), len(known) - 1)
        new = (known[slots] == keys) & (self._position[slots] < 0)
        slots, rows = np.unique(slots[new], return_index=True)
        self._position[slots] = np.arange(self.count, self.count + len(slots))
        self._kept.append(table.drop_columns("key").take(np.flatnonzero(new)[rows]))
        self.count += len(slots)
        return len(slots)
