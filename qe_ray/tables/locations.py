"""Paths and URLs, and the files that a folder or a glob stands for."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO, Any

import fsspec
from fsspec.implementations.local import LocalFileSystem

from qe_ray.errors import UserError

PathLike = str | os.PathLike[str]

TABLE_SUFFIXES = (".parquet", ".pq", ".jsonl", ".ndjson", ".csv", ".tsv")
_COMPRESSED = (".gz", ".bz2", ".xz")
_SPLIT = re.compile(r"(train_synthetic|train|dev|validation|test)(-\d.*)?\..*", re.IGNORECASE)


@dataclass(frozen=True)
class Location:
    fs: Any
    path: str
    label: str  # as the user would write it

    @classmethod
    def of(cls, name: PathLike) -> Location:
        label = os.fspath(name)
        if "://" not in label:
            return cls(LocalFileSystem(), Path(label).expanduser().absolute().as_posix(), label)
        try:
            fs, path = fsspec.url_to_fs(label)
        except (ImportError, ValueError) as error:
            raise UserError(f"Cannot open {label}: {error}. For s3://, install the extra `s3`.") from error
        return cls(fs, path, label)

    def __str__(self) -> str:
        return self.label

    def __truediv__(self, name: str) -> Location:
        return Location(self.fs, f"{self.path.rstrip('/')}/{name}", f"{self.label.rstrip('/')}/{name}")

    @property
    def is_local(self) -> bool:
        return isinstance(self.fs, LocalFileSystem)

    @property
    def name(self) -> str:
        return PurePosixPath(self.path).name

    @property
    def suffix(self) -> str:
        """In lower case, without that of a compression."""
        suffixes = [suffix.lower() for suffix in PurePosixPath(self.path).suffixes]
        return next((suffix for suffix in reversed(suffixes) if suffix not in _COMPRESSED), "")

    def exists(self) -> bool:
        with self.reading():
            return bool(self.fs.exists(self.path))

    def same_file(self, other: Location) -> bool:
        if self.is_local and other.is_local:
            return self.exists() and other.exists() and Path(self.path).samefile(other.path)
        return (self.fs.protocol, self.path) == (other.fs.protocol, other.path)

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        if self.is_local and Path(self.path).is_fifo():
            raise UserError(f"{self} is a pipe, and qe-ray may read an input more than once. Save it to a file.")
        with self.reading(), self.fs.open(self.path, "rb", compression="infer") as file:
            yield file

    @contextmanager
    def reading(self) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError as error:
            raise UserError(f"{self} does not exist. Check the path.") from error
        except UserError:
            raise
        except Exception as error:  # each remote filesystem has errors of its own
            if self.is_local and not isinstance(error, OSError | EOFError):
                raise
            reason = getattr(error, "strerror", None) or error
            raise UserError(f"Cannot read {self}: {reason}. Check the file and your access to it.") from error


def table_files(name: PathLike) -> list[Location]:
    """The file itself, or the tables in a folder or a glob in the order of their names."""
    given = Location.of(name)
    with given.reading():
        if given.fs.isdir(given.path):
            found = given.fs.ls(given.path, detail=True)
            files = [given / PurePosixPath(entry["name"]).name for entry in found]
            files = [file for file in files if file.suffix in TABLE_SUFFIXES]
        elif given.exists():
            return [given]
        elif not re.search(r"[*?\[]", given.path):
            raise FileNotFoundError
        else:
            paths = [path for path in given.fs.glob(given.path) if given.fs.isfile(path)]
            files = [Location(given.fs, p, p if given.is_local else given.fs.unstrip_protocol(p)) for p in paths]
    files = sorted((file for file in files if not file.name.startswith((".", "_", "~$"))), key=lambda f: f.path)
    if not files:
        raise UserError(f"{given} holds no Parquet, JSONL, CSV or TSV file. Check the path.")
    splits = sorted({match[1].lower() for file in files if (match := _SPLIT.fullmatch(file.name))})
    if len(splits) > 1:
        raise UserError(
            f"{given} mixes the splits {', '.join(splits)}. "
            f"Name the files of one split, with a quoted glob such as '{splits[0]}[.-]*'."
        )
    return files
