"""Finds and reads weights in the forms that transformers saves: safetensors or torch's own, whole or in shards."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from qe_ray.engine.shards import Shards
from qe_ray.engine.weights import read_weights
from qe_ray.errors import UserError
from qe_ray.models.files import MissingFileError, Repository, file_digest, read_config

_FORMS = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json")
_SHARD_NAME = re.compile(r"[\w.-]+\.(bin|safetensors)")


def weight_files(repo: Repository) -> dict[str, Path]:
    """The one file of weights, or the index with all the shards that it names."""
    name, path = first_file_of(repo, _FORMS)
    if _SHARD_NAME.fullmatch(name):
        return {name: path}
    index = read_config(path)
    shard_of = index.get("weight_map") if isinstance(index, dict) else None
    shards = sorted(set(map(str, shard_of.values()))) if isinstance(shard_of, dict) else []
    if not shards or not all(map(_SHARD_NAME.fullmatch, shards)):
        raise UserError(f"{path} is no list of the weight files beside it. Download the model again.")
    return {name: path} | {shard: repo.get(shard) for shard in shards}


def read_shards(files: Mapping[str, Path]) -> Shards:
    """The weights among a model's files."""
    return Shards([read_weights(files[name], Path(name).suffix) for name in filter(_SHARD_NAME.fullmatch, files)])


def shard_digests(files: Mapping[str, Path]) -> list[str]:
    return [file_digest(files[name]) for name in filter(_SHARD_NAME.fullmatch, files)]


def first_file_of(repo: Repository, names: Sequence[str]) -> tuple[str, Path]:
    """The name and the path. A file that is at hand goes before one that would have to be downloaded."""
    refusals = []
    for name in list(filter(repo.has, names)) or names:
        try:
            return name, repo.get(name)
        except MissingFileError as refusal:
            refusals.append(refusal)
    raise MissingFileError(f"{refusals[0]} In its place, {' or '.join(names[1:])} would do.") from refusals[0]
