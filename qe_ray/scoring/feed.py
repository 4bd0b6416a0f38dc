"""Feeds units that hold audio to the actors, a few at a time, since all of them might not fit on the driver's disk.

The driver writes each unit to a numbered file. One task beside the driver waits for each number in turn, and sends
the file on. When a unit's outcome is back, the driver empties its file and writes the next one.
"""

from __future__ import annotations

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
from qe_ray.scoring.pool import Unit, feed_beside_driver, message, score_on_ray
from qe_ray.scoring.units import Outcome
from qe_ray.tables.outputs import writing
from qe_ray.tables.spool import to_bytes

_UNITS_FOR_AN_ACTOR = 4  # two that it holds, and two that wait
_GROWN_ACTORS = 32  # a pool that grows with the cluster is fed for at least this many
_END = "end"
_POLL_SECONDS = 0.02


def score_audio_on_ray(
    units: Iterator[pa.Table], model: Model, pool: Pool, options: JobOptions, scratch: Path
) -> Generator[Outcome]:
    """In no particular order."""
    actors = max(pool.actors, _GROWN_ACTORS) if pool.grows else pool.actors
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        window = _Window(Path(folder), units)
        for _ in range(_UNITS_FOR_AN_ACTOR * (actors + 1)):
            window.add_next()
        if not window.written:
            return
        with closing(score_on_ray(_feed(window.folder), model, pool, window.written, options)) as scored:
            for number, outcome in filter(None, scored):
                yield outcome
                window.put(str(number), b"")
                window.add_next()


class _Window:
    """The driver's side of the folder."""

    def __init__(self, folder: Path, units: Iterator[pa.Table]) -> None:
        self.folder, self._units = folder, units
        self.written = 0

    def add_next(self) -> None:
        if (unit := next(self._units, None)) is None:
            self.put(_END, b"")
        else:
            self.put(str(self.written), to_bytes(unit))
            self.written += 1

    def put(self, name: str, content: bytes) -> None:
        draft = self.folder / "draft"
        with writing(self.folder):
            draft.write_bytes(content)
            draft.replace(self.folder / name)


def _feed(folder: Path) -> ray.data.Dataset:
    def feed(_: Any) -> Iterator[pa.Table]:
        for number in count():
            file = folder / str(number)
            while folder.exists() and not file.exists() and not (folder / _END).exists():
                time.sleep(_POLL_SECONDS)
            if not file.exists():
                return
            # Ray runs this task again when a node is lost, and expects as many messages as the first time.
            rows = file.read_bytes()
            yield message(Unit(number, rows) if rows else None)

    return feed_beside_driver(feed)
