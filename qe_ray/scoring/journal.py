"""Results that were paid for, kept from the moment that they arrive until a part holds them."""

import threading
from contextlib import suppress

import pyarrow as pa
import xxhash

from qe_ray.errors import UserError
from qe_ray.scoring.parts import Parts
from qe_ray.tables.outputs import names_in, write_in_place, writing
from qe_ray.tables.spool import from_bytes, to_bytes

_PREFIX = "journal-1-"  # the number is the format; the hash of the entry's bytes follows


class Journal:
    """Small files beside a model's parts, which `compact` turns into one part. Any number of threads may append.

    An entry is a file of its own, since an object store cannot append to one. Results that arrive while an entry
    is being written share the next.
    """

    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._next_entry: list[pa.Table] = []
        self._entries: dict[str, pa.Table] = {}  # by their paths
        self._state_lock, self._write_lock = threading.Lock(), threading.Lock()

    def append(self, results: pa.Table) -> None:
        """Returns once the results would survive a kill."""
        with self._state_lock:
            entry = self._next_entry
            entry.append(results)
        with self._write_lock:
            if entry is self._next_entry:  # or else another thread has written it meanwhile
                with self._state_lock:
                    self._next_entry = []
                self._write(pa.concat_tables(entry))

    def recover(self) -> None:
        """Turns what a killed job left into a part. An entry that is cut off or damaged is dropped."""
        for name in names_in(self._parts.folder):
            if name.startswith(_PREFIX):
                file = self._parts.folder / name
                content = file.read_bytes()
                is_whole = name == _name_of(content)
                self._entries[file.path] = from_bytes(content) if is_whole else self._parts.schema.empty_table()
        self.compact()

    def compact(self) -> None:
        with self._state_lock:
            entries, self._entries = self._entries, {}
        if entries:
            self._parts.save(pa.concat_tables(entries.values()))
            with suppress(UserError), writing(self._parts.folder):  # an entry that stays does no harm
                self._parts.folder.fs.rm(list(entries))

    def _write(self, results: pa.Table) -> None:
        content = to_bytes(results)
        file = self._parts.folder / _name_of(content)
        try:
            write_in_place(file, content)
        finally:  # even then, the last `compact` may save them
            with self._state_lock:
                self._entries[file.path] = results


def _name_of(content: bytes) -> str:
    return _PREFIX + xxhash.xxh3_128_hexdigest(content)
