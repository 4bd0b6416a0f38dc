"""Finds a model's files in a folder or on the Hub, and explains why when it cannot."""

import contextlib
import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import xxhash
import yaml

from qe_ray.cache import cache_folder
from qe_ray.errors import UserError

ORIGIN = "origin.json"  # `qe-ray fetch` notes here which Hub model a folder is a copy of

_HUB_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_UNBABEL_NAME = re.compile(r"(wmt\d\d-(comet|unite)|xcomet-|unite-)[\w.-]*", re.IGNORECASE)
_SETTINGS_FILES = ("config.json", "hparams.yaml", "modules.json")  # a model's own folder has one of them
_OPEN_MODEL_HINT = "`qe-ray demo` runs without it, on an open model."


class MissingFileError(UserError):
    """The repository or folder exists, or may exist, but did not yield this file."""


@dataclass(frozen=True)
class Folder:
    """A model's files on this machine."""

    path: Path

    def __str__(self) -> str:
        return str(self.path)

    def has(self, name: str) -> bool:
        return (self.path / name).is_file()

    def get(self, name: str) -> Path:
        if not self.has(name):
            raise MissingFileError(
                f"{self.path / name} is missing, so the model is incomplete. Download it again; "
                "`qe-ray fetch --model ID -o FOLDER` saves a whole one."
            )
        return refuse_lfs_pointer(self.path / name)


@dataclass(frozen=True)
class HubRepository:
    """Files come from the local cache when they are there, so a cached model needs no network."""

    id: str

    def __str__(self) -> str:
        return self.id

    def has(self, name: str) -> bool:
        return self._cached(name) is not None

    def get(self, name: str) -> Path:
        if cached := self._cached(name):
            return cached
        from huggingface_hub import hf_hub_download

        try:
            return Path(hf_hub_download(self.id, name))
        except Exception as error:  # its HTTP library, and so its errors, differ between releases
            raise self._explain(error, name) from error

    def _cached(self, name: str) -> Path | None:
        from huggingface_hub import try_to_load_from_cache

        cached = try_to_load_from_cache(self.id, name)
        return Path(cached) if isinstance(cached, str) else None

    def _explain(self, error: Exception, name: str) -> UserError:
        from huggingface_hub import errors

        access = f"accept its licence at https://huggingface.co/{self.id} and run `hf auth login`"
        if isinstance(error, errors.GatedRepoError):
            return UserError(f"{self.id} is gated: {access} (or set HF_TOKEN). {_OPEN_MODEL_HINT}")
        if isinstance(error, errors.RepositoryNotFoundError):
            return UserError(
                f"{self.id} is neither a folder here nor a model on the Hub. Check its spelling; "
                "for a private model, run `hf auth login`."
            )
        cause = error.__cause__ or error
        status = getattr(getattr(cause, "response", None), "status_code", None)
        if status in (401, 403):
            return MissingFileError(
                f"The Hub refused {self.id} (HTTP {status}). If it is gated, as COMETKiwi is, {access} "
                f"with a token that may read gated models. {_OPEN_MODEL_HINT}"
            )
        if status == 404:
            return MissingFileError(
                f"{self.id} has no {name} on the Hub. Check that it is a kind of model that qe-ray runs."
            )
        return MissingFileError(
            f"{name} of {self.id} is not in the local cache and could not be downloaded "
            f"({str(cause).splitlines()[0] if str(cause) else type(cause).__name__}). Run the command "
            "again with a connection, or pass --model a folder saved by `qe-ray fetch`."
        )


Repository = Folder | HubRepository


def repository(name: str) -> Repository:
    path = Path(name).expanduser()
    if (path / "model").is_dir() and not any((path / file).is_file() for file in _SETTINGS_FILES):
        path /= "model"  # as `qe-ray fetch` leaves it
    if path.is_dir():
        return Folder(path.absolute())
    if not _HUB_ID.fullmatch(name) or name.endswith(".ckpt"):
        raise no_model_at(name)
    if _UNBABEL_NAME.fullmatch(name):
        raise UserError(f"There is no folder {name}, and a Hub id starts with its owner. Try --model Unbabel/{name}.")
    return HubRepository(name)


def no_model_at(name: str) -> UserError:
    return UserError(f"There is no model at {name}. Pass a Hub id, a model's folder or a .ckpt file.")


def hub_id(repo: Repository, weights_digest: str) -> str | None:
    """Of a Hub repository, of a copy that `qe-ray fetch` saved, or of a folder in the Hub's cache."""
    if isinstance(repo, HubRepository):
        return repo.id
    if repo.has(ORIGIN) and weights_digest in (origin := read_config(repo.get(ORIGIN)))["digests"].values():
        return str(origin["hub_id"])
    in_cache = re.search(r"/models--([^/]+)/snapshots/[^/]+$", repo.path.as_posix())
    return in_cache[1].replace("--", "/") if in_cache else None


def read_config(path: Path) -> Any:
    try:
        text = path.read_bytes()
        # BaseLoader builds strings only, so Python tags in a Lightning file run nothing.
        return (yaml.load(text, yaml.BaseLoader) or {}) if path.suffix == ".yaml" else json.loads(text)
    except (ValueError, yaml.YAMLError) as error:
        raise UserError(f"{path} is damaged ({error}). Download the model again.") from error


def refuse_lfs_pointer(path: Path) -> Path:
    with path.open("rb") as file:
        if file.read(32).startswith(b"version https://git-lfs"):
            raise UserError(
                f"{path} is a Git LFS pointer, not the file itself. "
                "Run `git lfs install && git lfs pull` in that clone, or pass the model's Hub id."
            )
    return path


def file_digest(path: Path) -> str:
    """A 128-bit hash of the contents, remembered until the file changes."""
    status = path.stat()
    stamp = f"{path.resolve()} {status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
    memo = cache_folder() / "digests" / xxhash.xxh3_128_hexdigest(os.fsencode(stamp))
    with contextlib.suppress(OSError):
        if len(remembered := memo.read_text()) == 32:
            return remembered
    digest = xxhash.xxh3_128()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    if status.st_size > 1 << 26:  # smaller files hash faster than a clock ticks between two edits
        with contextlib.suppress(OSError):  # a read-only home only costs time
            memo.parent.mkdir(parents=True, exist_ok=True)
            memo.write_text(digest.hexdigest())
    return digest.hexdigest()
