"""Paths, URLs and pipes."""

import io
import os
import shutil
import stat
import sys
import tempfile
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path, PurePosixPath
from typing import IO, Any

import fsspec
from fsspec.implementations.local import LocalFileSystem

from qe_ray.errors import UserError
from qe_ray.tables.compression import COMPRESSORS, DAMAGE_ERRORS
from qe_ray.tables.remote import PatientFile, with_retries

PathLike = str | os.PathLike[str]
Paths = PathLike | Sequence[PathLike]  # one, or several

_STANDARD_INPUT = "/dev/stdin"
_WEB_PROTOCOLS = ("hf://", "http://", "https://")  # no object stores: being offline must not mean minutes of waiting
_REMOTE_BLOCK_BYTES = 8 << 20
_CHECKSUM_WITHIN_BYTES = 32 << 20


def as_paths(paths: Paths) -> list[PathLike]:
    return [paths] if isinstance(paths, str | os.PathLike) else list(paths)


@dataclass(frozen=True)
class Location:
    """A file or a folder, on this machine or behind a URL."""

    fs: Any
    path: str
    label: str  # as the user would write it

    @classmethod
    def of(cls, name: PathLike) -> Location:
        if isinstance(name, Location):
            return name
        label = os.fspath(name)
        if "://" not in label:
            return cls(LocalFileSystem(), Path(label).expanduser().absolute().as_posix(), label)
        try:
            fs, path = fsspec.url_to_fs(label)
        except (ImportError, ValueError) as error:
            raise UserError(f"Cannot open {label}: {error}. For s3://, install the extra `s3`.") from error
        return cls(fs, path, label)

    @classmethod
    def of_input(cls, name: PathLike) -> Location:
        """Like `of`, except that `-` stands for standard input."""
        return cls(LocalFileSystem(), _STANDARD_INPUT, "standard input") if name == "-" else cls.of(name)

    def __str__(self) -> str:
        return self.label

    def __fspath__(self) -> str:
        return self.label

    def __truediv__(self, name: str) -> Location:
        return Location(self.fs, f"{self.path.rstrip('/')}/{name}", f"{self.label.rstrip('/')}/{name}")

    @property
    def is_local(self) -> bool:
        return isinstance(self.fs, LocalFileSystem)

    @property
    def is_pipe(self) -> bool:
        """Whether its bytes can be taken from the system only once."""
        if not self.is_local:
            return False
        return self.path == _STANDARD_INPUT or Path(self.path).is_fifo()

    @property
    def real_path(self) -> str:
        """Its path with any links resolved."""
        return os.path.realpath(self.path) if self.is_local else self.path

    @property
    def name(self) -> str:
        return PurePosixPath(self.path).name

    @property
    def compression(self) -> str | None:
        """The ending that says how it is compressed, such as `.gz`, if it has one."""
        last = PurePosixPath(self.path).suffix.lower()
        return last if last in COMPRESSORS else None

    @property
    def suffix(self) -> str:
        """The ending that says its format, in lower case: `.tsv` for a.TSV.gz."""
        return PurePosixPath(self.name.lower().removesuffix(self.compression or "")).suffix

    @property
    def ending(self) -> str:
        """The suffix and the compression, as its name spells them: `.TSV.gz` for a.TSV.gz."""
        return self.name[len(self.name) - len(self.suffix + (self.compression or "")) :]

    def patiently[T](self, call: Callable[..., T], *arguments: Any, **keywords: Any) -> T:
        """Calls a method of its filesystem, and tries again for some minutes while an object store is away."""
        if self.is_local or self.label.startswith(_WEB_PROTOCOLS):
            return call(*arguments, **keywords)
        return with_retries(partial(call, *arguments, **keywords), self.label)

    def exists(self) -> bool:
        return self._entry_type() is not None

    def is_folder(self) -> bool:
        return self._entry_type() == "directory"

    def _entry_type(self) -> str | None:
        # fsspec's own `exists` and `isdir` can take a store that is away for a missing file.
        with self.reading():
            try:
                if self.is_local:
                    return "directory" if stat.S_ISDIR(Path(self.path).stat().st_mode) else "file"
                return str(self.patiently(self.fs.info, self.path)["type"])
            except FileNotFoundError, NotADirectoryError:
                return None

    def same_file(self, other: Location) -> bool:
        if self.is_local and other.is_local:
            return self.exists() and other.exists() and Path(self.path).samefile(other.path)
        return (self.fs.protocol, self.path) == (other.fs.protocol, other.path)

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """Its content, decompressed. A pipe can be opened again too, though not twice at one time."""
        with self.open_as_stored() as stored:
            file = stored if self.is_local else io.BufferedReader(stored, _REMOTE_BLOCK_BYTES)  # type: ignore[type-var]
            if not self.compression:
                yield file
                return
            try:
                with COMPRESSORS[self.compression](file, "rb") as decompressed:
                    try:
                        yield decompressed
                    except UserError:
                        # Damage first shows as odd text. The checksum that proves it comes later.
                        decompressed.read(_CHECKSUM_WITHIN_BYTES)
                        raise
            except DAMAGE_ERRORS as error:
                raise UserError(
                    f"Cannot read {self}: it is damaged, or not really a {self.compression} file ({error}). "
                    "Copy or download it again."
                ) from error

    @contextmanager
    def open_as_stored(self) -> Iterator[IO[bytes]]:
        """Without decompression or reading ahead: a remote file gives up only the bytes that are asked for."""
        with self.reading():
            if self.is_pipe:
                with os.fdopen(os.dup(self._copy_of_pipe.fileno()), "rb") as file:
                    file.seek(0)
                    yield file
            elif self.is_local:
                with Path(self.path).open("rb") as file:
                    yield file
            else:
                with self.patiently(self.fs.open, self.path, "rb", cache_type="none") as remote:
                    yield PatientFile(remote, self.patiently)  # type: ignore[misc]

    def read_bytes(self) -> bytes:
        """A small file's bytes, as they are stored."""
        with self.reading():
            return bytes(self.patiently(self.fs.cat_file, self.path))

    @cached_property
    def _copy_of_pipe(self) -> IO[bytes]:
        """On disk, so that it can be read twice, and without a name, so that a killed command leaves nothing."""
        is_standard_input = self.path == _STANDARD_INPUT
        if is_standard_input and (sys.stdin is None or os.isatty(0)):
            raise UserError("`-` stands for standard input, but nothing is piped in. Pipe a file in, or name one.")
        copy = tempfile.TemporaryFile()  # noqa: SIM115  # it lasts as long as this location
        weakref.finalize(self, copy.close)
        with open(0 if is_standard_input else self.path, "rb", closefd=not is_standard_input) as pipe:
            try:
                shutil.copyfileobj(pipe, copy, 1 << 20)
                copy.flush()
            except OSError as error:
                raise UserError(
                    f"Cannot copy {self} to {tempfile.gettempdir()}: {error.strerror}. "
                    "Set TMPDIR to a folder with more room, or name a file."
                ) from error
        return copy

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Names the cause of a failed read."""
        try:
            yield
        except FileNotFoundError as error:
            raise UserError(f"{self} does not exist. Check the path.") from error
        except UserError:
            raise
        except Exception as error:  # each remote filesystem has errors of its own
            if self.is_local and not isinstance(error, OSError):
                raise
            reason = getattr(error, "strerror", None) or error
            raise UserError(f"Cannot read {self}: {reason}. Check the file and your access to it.") from error
