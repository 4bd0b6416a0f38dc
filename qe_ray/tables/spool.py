"""Batches parked on the driver's disk, so that text is read once and never held in memory."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa

from qe_ray.tables.columns import common_schema, conform
from qe_ray.tables.locations import Location
from qe_ray.tables.outputs import writing


def to_bytes(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema, options=pa.ipc.IpcWriteOptions(compression="lz4")) as writer:
        writer.write_table(table)
    return bytes(sink.getvalue().to_pybytes())


def from_bytes(blob: bytes) -> pa.Table:
    return pa.ipc.open_stream(blob).read_all()


class Spool:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.schema = pa.schema([])  # one that every batch conforms to
        self._sizes: list[int] = []

    def __len__(self) -> int:
        return len(self._sizes)

    def append(self, table: pa.Table) -> None:
        self.schema = common_schema([self.schema, table.schema])
        with writing(self.path), self.path.open("ab") as file:
            self._sizes.append(file.write(to_bytes(table)))

    def blobs(self) -> Iterator[bytes]:
        with self.path.open("rb") as file:
            yield from map(file.read, self._sizes)

    def __iter__(self) -> Iterator[pa.Table]:
        return (conform(from_bytes(blob), self.schema) for blob in self.blobs())


@contextmanager
def spool_beside(target: Location | None) -> Iterator[Spool]:
    """The system's temporary folder is often small or in memory, so it is the second choice."""
    parent = Path(target.path).parent if target and target.is_local else Path(tempfile.gettempdir())
    with writing(parent):
        parent.mkdir(parents=True, exist_ok=True)
        folder = tempfile.TemporaryDirectory(prefix=".qe-ray-", dir=parent)
    with folder:
        yield Spool(Path(folder.name) / "rows")
