"""A folder in which qe-ray chooses the files' names, and so must never replace a file of the user's."""

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from qe_ray.console import say
from qe_ray.errors import UserError
from qe_ray.tables.folders import LEDGER
from qe_ray.tables.locations import Location
from qe_ray.tables.outputs import (
    TrackedFile,
    refuse_overwriting,
    remove_unfinished,
    write_in_place,
    write_json,
    writing,
)

_LOCK, _RECEIPTS = ".qe-ray-lock", ".qe-ray-receipts"
_FORMAT_MARK = ".format-1"  # among the receipts; a folder without it was written by qe-ray 0.1, which kept none


class OutputFolder:
    """Its ledger says which command wrote which files, and its receipts prove that a file is still as written.

    A command holds the folder, calls `begin` with its files' names, and writes each to the place that `file` gives.
    """

    def __init__(self, location: Location, command: str, inputs: Sequence[Location]) -> None:
        self.location, self.command, self.inputs = location, command, inputs
        self.ledger, self._receipts = location / LEDGER, location / _RECEIPTS

    def file(self, name: str) -> TrackedFile:
        place = self.location / name
        return TrackedFile(place.fs, place.path, place.label, name, self._receipts)

    @contextmanager
    def held(self) -> Iterator[None]:
        """Keeps a second job out of a local folder. The lock ends with the process, however that ends."""
        if not self.location.is_local:
            self.location.fs.invalidate_cache()
            yield
            return
        from filelock import FileLock, Timeout

        lock = FileLock((self.location / _LOCK).path)
        with writing(self.location):
            Path(self.location.path).mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire(blocking=False)
            except Timeout:
                raise UserError(
                    f"Another job is writing to {self.location}. Wait for it, or choose another -o."
                ) from None
        try:
            remove_unfinished(self.location)
            yield
        finally:
            lock.release()

    def check(self, names: Iterable[str]) -> None:
        """Refuses to replace an input, or a file that is not as qe-ray wrote it."""
        trusted = self._written_without_receipts()
        for name in names:
            refuse_overwriting(self.file(name), self.inputs)
            if name not in trusted:
                self.file(name).refuse_foreign()

    def begin(self, names: Sequence[str]) -> None:
        """Removes what this command wrote here before, and notes what it is about to write."""
        self.check(names)
        for file in map(self.file, self._written_without_receipts()):
            if file.exists() and not file.is_folder():
                write_in_place(file.receipt_for(file))
        write_in_place(self._receipts / _FORMAT_MARK)
        ledger, checked, still_needed = self._read_ledger(), set(names), []
        for name in ledger.get(self.command, []):
            earlier = self.file(name)
            if any(map(earlier.same_file, self.inputs)):
                still_needed.append(name)
            elif name not in checked and earlier.is_foreign():  # each proof reads the whole file
                say(f"{earlier} was changed after qe-ray wrote it, so it stays. It is not a result of this command.")
            elif earlier.exists():
                with writing(earlier):
                    earlier.patiently(earlier.fs.rm_file, earlier.path)
        write_json(self.ledger, ledger | {self.command: [*still_needed, *names]})

    def _written_without_receipts(self) -> set[str]:
        if (self._receipts / _FORMAT_MARK).exists():
            return set()
        return {name for names in self._read_ledger().values() for name in names if ".." not in name.split("/")}

    def _read_ledger(self) -> dict[str, list[str]]:
        if not self.ledger.exists():
            return {}
        content = self.ledger.read_bytes()
        try:
            return {command: list(map(os.fspath, names)) for command, names in json.loads(content).items()}
        except (ValueError, TypeError, AttributeError, RecursionError) as error:
            raise UserError(
                f"{self.ledger}, which lists the files that qe-ray wrote there, is damaged. Delete it and those files "
                "(but not parts/, which holds the finished work), and run the command again."
            ) from error
