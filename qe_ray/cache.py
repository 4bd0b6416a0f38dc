"""Files that only save time. One that is damaged, or cannot be written, is made again."""

import contextlib
import mmap
import os
import time
import uuid
from collections.abc import Iterable
from pathlib import Path

import xxhash

_CHECKSUM_BYTES = 16
_UNUSED_SECONDS = 30 * 24 * 3600  # far longer than a job, which may have the file mapped


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "qe-ray"


def cache_path(kind: str, key: object) -> Path:
    """The `repr` of `key` must cover all that the file's content depends on."""
    return cache_folder() / kind / xxhash.xxh3_128_hexdigest(repr(key).encode())


def write_cached(path: Path, pieces: Iterable[bytes]) -> None:
    """The pieces, and then their checksum. Files of the same kind that have long been unused are deleted."""
    draft, checksum = path.with_suffix(f".{uuid.uuid4().hex}.draft"), _checksum(path)
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        _delete_unused(path.parent)
        for other in path.parent.glob(f"{path.name}.*.draft"):  # abandoned, or about to hold the same
            other.unlink(missing_ok=True)
        try:
            with draft.open("wb") as file:
                for piece in pieces:
                    checksum.update(piece)
                    file.write(piece)
                file.write(checksum.digest())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def read_cached(path: Path, mapped: bool) -> memoryview | None:
    """None if the file is missing or damaged.

    The actors of a node share a mapped file. Write it under a lock, since on NFS replacing it kills its readers.
    """
    try:
        with path.open("rb") as file:
            stored = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY) if mapped else file.read())
    except (OSError, ValueError):  # an empty file cannot be mapped
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # marks it as used, which reading does not on many disks
    content, checksum = stored[:-_CHECKSUM_BYTES], _checksum(path)
    checksum.update(content)
    return content if checksum.digest() == stored[-_CHECKSUM_BYTES:] else None


def _delete_unused(folder: Path) -> None:
    """Locks stay, since a process may hold an old one."""
    for file in folder.iterdir():
        with contextlib.suppress(OSError):
            if file.suffix != ".lock" and file.stat().st_mtime < time.time() - _UNUSED_SECONDS:
                file.unlink()


def _checksum(path: Path) -> xxhash.xxh3_128:
    """It covers the key too, so another key's file under this name counts as damaged."""
    return xxhash.xxh3_128(path.name.encode())
