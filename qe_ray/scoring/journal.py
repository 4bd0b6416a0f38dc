"""Results that were paid for, kept from the moment that they arrive until a part holds them."""

from __future__ import annotations

import json
import threading
from pathlib import Path

import pyarrow as pa
import xxhash

from qe_ray.scoring.parts import Parts
from qe_ray.tables.outputs import writing

_NAME = "journal-1"  # the number is its format


class Journal:
    """A file beside a model's parts, with a line for each result: its hash, a space, and the row as JSON.

    A part for each answer would mean millions of files, and a part now and then would let a kill lose the
    answers in between. An object store cannot append, so a remote folder has no journal.
    """

    def __init__(self, parts: Parts) -> None:
        self._parts, self._lock = parts, threading.Lock()
        self._path = Path(parts.folder.path) / _NAME if parts.folder.is_local else None

    def append(self, results: pa.Table) -> None:
        if self._path is None or not len(results):
            return
        rows = [json.dumps(row | {"key": row["key"].hex()}).encode() for row in results.to_pylist()]
        with self._lock, writing(self._path):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.open("ab") as file:
                file.writelines(b"%s %s\n" % (_hash(row), row) for row in rows)

    def recover(self) -> None:
        """Turns what a killed job left into a part. A line that is cut off or damaged is passed over."""
        if self._path is None or not self._path.exists():
            return
        with writing(self._path):
            lines = [line.partition(b" ") for line in self._path.read_bytes().splitlines()]
        if rows := [json.loads(row) for stored_hash, _, row in lines if stored_hash == _hash(row)]:
            rows = [row | {"key": bytes.fromhex(row["key"])} for row in rows]
            self._parts.save(pa.Table.from_pylist(rows, self._parts.schema))
        self.discard()

    def discard(self) -> None:
        if self._path is not None:
            with self._lock, writing(self._path):
                self._path.unlink(missing_ok=True)


def _hash(row: bytes) -> bytes:
    return xxhash.xxh3_64_hexdigest(row).encode()
