"""The one actor on the driver's node: it remembers crashes, and hands out the model's files."""

from collections import defaultdict
from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import ray
from filelock import FileLock

from qe_ray.cache import cache_folder
from qe_ray.errors import UserError
from qe_ray.models.files import file_digest
from qe_ray.models.protocol import Model
from qe_ray.tables.locations import Location
from qe_ray.tables.outputs import atomic, writing

_CHUNK_BYTES = 32 << 20


class History(NamedTuple):
    """What went wrong with a unit so far."""

    crashes: int  # on nodes that are still alive
    culprits: set[int]  # rows that an actor was scoring alone when it died
    breakdown: str | None  # why an actor that had this unit last gave up on its device


class Coordinator:
    """Outlives the scoring actors, and so can tell a new one what became of those before it."""

    def __init__(self, files: Mapping[str, Path]) -> None:
        self._files = files
        self._nodes: dict[Hashable, list[str]] = defaultdict(list)
        self._row: dict[Hashable, int | None] = {}
        self._culprits: dict[Hashable, set[int]] = {}
        self._breakdowns: dict[Hashable, str] = {}

    def begin(self, unit: Hashable, node: str) -> History:
        earlier = self._nodes[unit]
        alive = {entry["NodeID"] for entry in ray.nodes() if entry["Alive"]} if earlier else set()
        row = self._row.pop(unit, None)
        if row is not None and earlier[-1] in alive:
            self._culprits.setdefault(unit, set()).add(row)
        crashes = sum(tried in alive for tried in earlier)
        earlier.append(node)
        return History(crashes, self._culprits.get(unit, set()), self._breakdowns.get(unit))

    def at_row(self, unit: Hashable, row: int | None) -> None:
        self._row[unit] = row

    def broke_down(self, unit: Hashable, reason: str) -> None:
        self._row[unit], self._breakdowns[unit] = None, reason

    def read(self, name: str, offset: int) -> bytes:
        with self._files[name].open("rb") as file:
            file.seek(offset)
            return file.read(_CHUNK_BYTES)


def on_this_node(model: Model, digests: Mapping[str, str], coordinator: Any) -> Model:
    """The model itself if this node sees the same files, else one with copies in the node's cache."""

    def is_whole(name: str, path: Path) -> bool:
        try:
            return file_digest(path) == digests[name]
        except OSError:
            return False

    if all(is_whole(*entry) for entry in model.files.items()):
        return model
    folder = cache_folder() / "models" / model.signature.identity
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
    files = {name: folder / name for name in model.files}
    with FileLock(folder / ".lock"):  # the actors of one node share one copy
        for name, path in files.items():
            if not is_whole(name, path):
                with atomic(Location.of(path)) as file:
                    while chunk := ray.get(coordinator.read.remote(name, file.tell())):
                        file.write(chunk)
                if not is_whole(name, path):
                    raise UserError(f"{model.files[name]} changed during the job. Run the command again.")
    return model.with_files(files)
