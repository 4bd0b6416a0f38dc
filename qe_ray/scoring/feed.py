"""Feeds units from the driver to the actors, so that workers need no shared disk and no credentials.

The driver writes a few units ahead, each to a numbered file. One task beside the driver waits for each number in
turn, and sends the file on. When a unit's outcome is back, the driver empties its file and writes the next one.
"""

import tempfile
import time
from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import count
from pathlib import Path
from typing import Any

import pyarrow as pa
import ray.data

from qe_ray.models.protocol import Model
from qe_ray.options import JobOptions
from qe_ray.scoring.placement import Pool
from qe_ray.scoring.pool import MOST_ACTORS, Unit, beside_driver, message, score_on_ray
from qe_ray.scoring.units import Outcome
from qe_ray.tables.outputs import writing
from qe_ray.tables.spool import to_bytes

_UNITS_FOR_AN_ACTOR = 4  # two that it holds, and two that wait
_GROWN_ACTORS = 32  # a pool that grows with the cluster is fed for at least this many
_END = "end"
_POLL_SECONDS = 0.02


class Feed:
    """The driver's side. Creating it writes the first units to a new folder in `scratch`."""

    def __init__(self, units: Iterator[pa.Table], pool: Pool, scratch: Path) -> None:
        self._units, self._pool = units, pool
        with writing(scratch):
            self._folder = Path(tempfile.mkdtemp(dir=scratch))
        self._written, self._has_ended = 0, False
        self._first_actors = max(pool.actors, _GROWN_ACTORS) if pool.grows else pool.actors
        self._write_ahead(0, self._first_actors)
        self.most_actors = self._written if self._has_ended else MOST_ACTORS  # that could each get a unit

    def outcomes(self, model: Model, options: JobOptions) -> Generator[Outcome]:
        """In no particular order."""
        if not self._written:  # only rows without their clips are left
            return
        start = ray.data.from_items([{"folder": str(self._folder)}], override_num_blocks=1)
        messages = start.map_batches(_messages, batch_size=None, **beside_driver())  # type: ignore[arg-type]
        actors = set()
        with closing(score_on_ray(messages, model, self._pool, self.most_actors, options)) as scored:
            for returned, (number, outcome) in enumerate(filter(None, scored), 1):
                yield outcome
                actors.add(outcome.actor)
                self._put(str(number), b"")
                self._write_ahead(returned, max(self._first_actors, len(actors)))

    def _write_ahead(self, returned: int, actors: int) -> None:
        while not self._has_ended and self._written < returned + _UNITS_FOR_AN_ACTOR * (actors + 1):
            if (unit := next(self._units, None)) is None:
                self._put(_END, b"")
                self._has_ended = True
            else:
                self._put(str(self._written), to_bytes(unit))
                self._written += 1

    def _put(self, name: str, content: bytes) -> None:
        draft = self._folder / "draft"
        with writing(self._folder):
            draft.write_bytes(content)
            draft.replace(self._folder / name)


def _messages(start: dict[str, Any]) -> Iterator[pa.Table]:
    """The task's side. It also ends when the job has failed and removed its scratch space."""
    folder = Path(start["folder"][0])
    for number in count():
        file = folder / str(number)
        while folder.exists() and not file.exists() and not (folder / _END).exists():
            time.sleep(_POLL_SECONDS)
        if not file.exists():
            return
        # Ray runs this task again when a node is lost, and expects as many messages as the first time.
        rows = file.read_bytes()
        yield message(Unit(number, rows) if rows else None)
