"""The one actor on the driver's node: it remembers crashes, and hands out the model's files."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import ray
from filelock import FileLock

from qe_ray.errors import UserError
from qe_ray.models.comet.checkpoint import Checkpoint
from qe_ray.models.files import cache_folder, file_digest
from qe_ray.tables.locations import Location
from qe_ray.tables.outputs import atomic, remove_unfinished, writing

_CHUNK_BYTES = 32 << 20


class History(NamedTuple):
    crashes: int  # of this unit, on nodes that are still alive
    culprits: set[int]  # rows that an actor was scoring alone when it died


class Coordinator:
    def __init__(self, files: dict[str, Path]) -> None:
        self._files = files
        self._nodes: dict[int, list[str]] = defaultdict(list)
        self._row: dict[int, int | None] = {}
        self._culprits: dict[int, set[int]] = {}

    def begin(self, unit: int, node: str) -> History:
        earlier = self._nodes[unit]
        alive = {entry["NodeID"] for entry in ray.nodes() if entry["Alive"]} if earlier else set()
        row = self._row.pop(unit, None)
        if row is not None and earlier[-1] in alive:
            self._culprits.setdefault(unit, set()).add(row)
        history = History(sum(tried in alive for tried in earlier), self._culprits.get(unit, set()))
        earlier.append(node)
        return history

    def at_row(self, unit: int, row: int | None) -> None:
        self._row[unit] = row

    def read(self, name: str, offset: int) -> bytes:
        with self._files[name].open("rb") as file:
            file.seek(offset)
            return file.read(_CHUNK_BYTES)


def on_this_node(checkpoint: Checkpoint, coordinator: Any) -> Checkpoint:
    """The checkpoint itself if this node sees the same files, else a copy in the node's cache."""

    def is_whole(name: str, path: Path) -> bool:
        try:
            return file_digest(path) == checkpoint.digests[name]
        except OSError:
            return False

    if all(is_whole(*entry) for entry in checkpoint.files.items()):
        return checkpoint
    folder = cache_folder() / "models" / checkpoint.identity
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
    files = {name: folder / name for name in checkpoint.files}
    with FileLock(folder / ".lock"):  # the actors of one node share one copy
        for name, path in files.items():
            if not is_whole(name, path):
                remove_unfinished(Location.of(path.parent))
                with atomic(Location.of(path)) as file:
                    while chunk := ray.get(coordinator.read.remote(name, file.tell())):
                        file.write(chunk)
                if not is_whole(name, path):
                    raise UserError(f"{checkpoint.files[name]} changed during the job. Run the command again.")
    return replace(checkpoint, files=files)
