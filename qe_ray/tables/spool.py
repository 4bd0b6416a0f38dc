"""Batches parked on the driver's disk, so that text is read once and never held in memory."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from typing import IO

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
    """Batches in a temporary file, which lies in `folder`."""

    def __init__(self, file: IO[bytes], folder: Path) -> None:
        self._file, self._folder = file, folder
        self.schema = pa.schema([])  # one that every batch conforms to
        self._offsets = [0]

    def append(self, table: pa.Table) -> None:
        self.schema = common_schema([self.schema, table.schema])
        with writing(self._folder):
            self._offsets.append(self._offsets[-1] + self._file.write(to_bytes(table)))
            self._file.flush()

    def __iter__(self) -> Iterator[pa.Table]:
        for start, stop in pairwise(self._offsets):
            self._file.seek(start)
            yield conform(from_bytes(self._file.read(stop - start)), self.schema)


@contextmanager
def spool_beside(target: Location | None) -> Iterator[Spool]:
    """The system's temporary folder is often small or in memory, so it is the second choice.

    The file has no name, so not even a killed process leaves it behind.
    """
    parent = Path(target.path).parent if target and target.is_local else Path(tempfile.gettempdir())
    with writing(parent):
        parent.mkdir(parents=True, exist_ok=True)
        file = tempfile.TemporaryFile(dir=parent)  # noqa: SIM115
    with file:
        yield Spool(file, parent)
