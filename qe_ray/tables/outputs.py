"""Writing so that no half-written, stale or foreign file is ever taken for a result."""

import errno
import json
import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import xxhash

from qe_ray.errors import UserError
from qe_ray.tables.locations import Location, PathLike
from qe_ray.tables.readers.formats import READERS

_UNFINISHED = ".qe-ray-unfinished"
_HASHED_BYTES = 8 << 20  # at a time


@dataclass(frozen=True)
class TrackedFile(Location):
    """A file whose name qe-ray chose. It may be replaced only while it is exactly as qe-ray wrote it.

    The proof is a receipt: an empty file, named by a hash of this one's name and content. `atomic` makes the
    receipt before the file appears, so that not even a kill leaves one of our files without it.
    """

    name_in_folder: str
    receipts: Location

    def receipt_for(self, content: Location) -> Location:
        digest = xxhash.xxh3_128(os.fsencode(self.name_in_folder) + b"\0")
        with content.open_as_stored() as file:
            while block := file.read(_HASHED_BYTES):
                digest.update(block)
        return self.receipts / f".{digest.hexdigest()}"

    def is_foreign(self) -> bool:
        """Whether anything lies here that has no receipt."""
        return self.exists() and (self.is_folder() or self.is_pipe or not self.receipt_for(self).exists())

    def refuse_foreign(self) -> None:
        if self.is_foreign():
            raise UserError(
                f"{self} exists and was not written there by qe-ray, or has changed since. "
                "Move or delete it, or choose another -o."
            )


def output_location(name: PathLike) -> Location:
    target = Location.of(name)
    if "/runtime_resources/working_dir_files/" in target.real_path:
        raise UserError(
            f"{target} lies in the Ray job's temporary folder and would vanish with it. "
            "Give -o an absolute path or a URL such as s3://bucket/run."
        )
    return target


def output_file(name: PathLike, inputs: Iterable[Location], suffix: str | None = None) -> Location:
    """`suffix` is that of a file that is no table, and so must not take the place of one."""
    target = output_location(name)
    refuse_overwriting(target, inputs)
    if target.label.endswith("/") or target.is_folder():
        raise UserError(f"{target} names a folder, but this command writes one file. Add the file's name.")
    if target.is_local and target.exists() and not Path(target.path).is_file():
        raise UserError(f"{target} is a device or a pipe, and a file would take its place. Name a regular file.")
    if suffix and target.suffix != suffix and target.suffix in READERS:
        raise UserError(f"{target} is named like a table, but would get a {suffix} file. End its name in {suffix}.")
    return target


def refuse_overwriting(target: Location, inputs: Iterable[Location]) -> None:
    if any(map(target.same_file, inputs)):
        raise UserError(f"{target} is an input of this command and would be overwritten. Choose another -o.")


@contextmanager
def writing(target: Location | Path) -> Iterator[None]:
    """Names the cause of a failed write."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # each remote filesystem has errors of its own
        if not isinstance(error, OSError) and (isinstance(target, Path) or target.is_local):
            raise
        if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
            raise UserError(f"The disk is full at {target}. Free some space, and run the command again.") from error
        reason = getattr(error, "strerror", None) or error
        raise UserError(f"Cannot write {target}: {reason}. Choose a place that you may write to.") from error


@contextmanager
def atomic(target: Location) -> Iterator[IO[bytes]]:
    """The file appears whole or not at all.

    The draft's name follows from the target's, so that writing it again removes what a killed process left.
    """
    folder = Path(target.path).parent if target.is_local else Path(tempfile.gettempdir())
    draft = folder / f".{xxhash.xxh3_64_hexdigest(os.fsencode(target.path))}{_UNFINISHED}"
    with writing(target):
        folder.mkdir(parents=True, exist_ok=True)
        draft.unlink(missing_ok=True)
        with draft.open("xb") as file:
            opened = os.fstat(file.fileno())
            try:
                yield file
                file.flush()
                os.fsync(file.fileno())
                if not _is_same_file(draft, opened):
                    raise UserError(f"Another process has begun to write {target}. Choose another -o for one of them.")
                if isinstance(target, TrackedFile):
                    target.fs.invalidate_cache()
                    target.refuse_foreign()  # one may have come while the job ran
                    write_in_place(target.receipt_for(Location.of(draft)))
                if target.is_local:
                    file.close()
                    draft.replace(target.path)
                else:
                    target.patiently(target.fs.put_file, str(draft), target.path)
            finally:
                if _is_same_file(draft, opened):
                    draft.unlink()


def _is_same_file(path: Path, opened: os.stat_result) -> bool:
    return path.exists() and os.path.samestat(path.stat(), opened)


def write_in_place(target: Location, content: bytes = b"") -> None:
    """Quicker than `atomic`, for a file that is empty or whose name shows whether it is whole."""
    with writing(target):
        if target.is_local:
            (path := Path(target.path)).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        else:
            target.patiently(target.fs.pipe_file, target.path, content)


def write_text(target: Location, text: str) -> None:
    with atomic(target) as file:
        file.write(text.encode())


def write_json(target: Location, content: Any) -> None:
    write_text(target, json.dumps(content, indent=1, ensure_ascii=False, allow_nan=False) + "\n")


def names_in(folder: Location) -> list[str]:
    if not folder.exists():
        return []
    with folder.reading():
        return sorted(path.rpartition("/")[2] for path in folder.patiently(folder.fs.ls, folder.path, detail=False))


def remove_unfinished(folder: Location) -> None:
    """What a killed job left. Call it only while holding the folder."""
    for draft in Path(folder.path).glob(f".*{_UNFINISHED}") if folder.is_local else ():
        draft.unlink()
