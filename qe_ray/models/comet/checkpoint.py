"""Opens a COMET checkpoint: its files, its resolved settings and its identity. Loads no weights."""

import contextlib
import json
import shlex
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import xxhash

from qe_ray.engine.layout import token_type_count
from qe_ray.engine.weights import Weights, read_weights
from qe_ray.errors import UserError
from qe_ray.models.comet.layout import ENCODER_PREFIX, weight_shapes
from qe_ray.models.comet.settings import COMET_DEFAULTS, UNIFIED, XCOMET, Settings
from qe_ray.models.files import (
    Folder,
    Repository,
    file_digest,
    hub_id,
    no_model_at,
    read_config,
    refuse_lfs_pointer,
    repository,
)

CHECKPOINT, HPARAMS = "checkpoints/model.ckpt", "hparams.yaml"


@dataclass(frozen=True)
class Checkpoint:
    """A COMET model's files, with the settings that decide its scores."""

    name: str  # the Hub id where it is known, else the path
    settings: Settings
    identity: str
    files: dict[str, Path]  # by their names in a self-contained folder
    comet_arguments: dict[str, Any]

    @property
    def tokenizer_path(self) -> Path:
        return self.files["encoder/tokenizer.json"]

    def weights(self) -> Weights:
        return read_weights(self.files[CHECKPOINT], ".ckpt")

    def check_fast_engine(self) -> None:
        self.settings.check_fast_engine(self.name)
        weights = self.weights()
        weights.require(weight_shapes(self.settings, token_type_count(weights, ENCODER_PREFIX)))


def open_checkpoint(place: str | Repository) -> Checkpoint:
    """`place` is the path of a .ckpt file, or a folder or Hub repository in COMET's layout."""
    if not isinstance(place, str):
        trained = _training_checkpoint(place)
        return open_checkpoint(str(trained)) if trained else _open(place, None)
    file = Path(place).expanduser().absolute()  # not resolved: the Hub's cache links to nameless blobs
    if not file.is_file():
        raise no_model_at(place)
    above = Folder(file.parent.parent)
    return _open(above if above.has(HPARAMS) else Folder(file.parent), file)


def _training_checkpoint(repo: Repository) -> Path | None:
    """Lightning names the files of a training run after their epochs, not model.ckpt."""
    if not isinstance(repo, Folder) or repo.has(CHECKPOINT):
        return None
    files = sorted([*repo.path.glob("checkpoints/*.ckpt"), *repo.path.glob("*.ckpt")])
    if len(files) > 1:
        names = ", ".join(file.name for file in files[:8])
        raise UserError(
            f"{repo.path} holds {len(files)} checkpoints, such as {names}. "
            f"Name the one to use, as in --model {shlex.quote(str(files[-1]))}"
        )
    return files[0] if files else None


def _encoder_repository(repo: Repository, described: str | None, stated: str) -> Repository:
    """Where the tokenizer and config.json are, given `pretrained_model` in hparams.yaml and in the checkpoint.

    A local folder comes first: people who work offline point hparams.yaml at one.
    """
    names = [name for name in (described, stated) if name and isinstance(name, str)]
    folders = [Path(name).expanduser() for name in names]
    if isinstance(repo, Folder):
        folders = [repo.path / "encoder", *(place for folder in folders for place in (repo.path / folder, folder))]
    for folder in folders:
        if folder.is_dir():
            return Folder(folder.absolute())
    for name in reversed(names):
        with contextlib.suppress(UserError):  # a path on the machine that trained the model
            return repository(name)
    raise UserError(
        f"The model takes its tokenizer from {names[0]}, which is no folder here. Set pretrained_model in its "
        f"{HPARAMS} to the encoder's Hub id, or to a folder with the encoder's config.json and tokenizer.json."
    )


def _open(repo: Repository, file: Path | None) -> Checkpoint:
    files = {CHECKPOINT: refuse_lfs_pointer(file) if file else repo.get(CHECKPOINT)}
    saved = read_weights(files[CHECKPOINT], ".ckpt").saved
    described: dict[str, Any] = {}
    if repo.has(HPARAMS):
        files[HPARAMS] = repo.get(HPARAMS)
        described = read_config(files[HPARAMS])
    stated = _plain_values(saved.get("hyper_parameters"))
    family = described.get("class_identifier") or stated.get("class_identifier")
    if family not in COMET_DEFAULTS or not stated:
        raise UserError(
            f"{files[CHECKPOINT]} is no COMET checkpoint: it needs hyper_parameters, and a known "
            f"class_identifier there or in hparams.yaml (found: {family}). Pass a COMET model's folder."
        )
    weights_digest = file_digest(files[CHECKPOINT])
    known_id = hub_id(repo, weights_digest)
    arguments = COMET_DEFAULTS[family] | stated

    # unbabel-comet 2.2.4 and older mixed these classes with softmax whatever they stated.
    trained_with_softmax = family in (UNIFIED, XCOMET) and (
        (known_id or "").lower().startswith("unbabel/") or str(saved.get("pytorch-lightning_version")).startswith("1.")
    )
    if trained_with_softmax or "sparsemax_patch" in (
        described.get("layer_transformation"),
        arguments["layer_transformation"],
    ):
        arguments["layer_transformation"] = "softmax"

    encoder = _encoder_repository(repo, described.get("pretrained_model"), arguments["pretrained_model"])
    files |= {f"encoder/{name}": encoder.get(name) for name in ("config.json", "tokenizer.json")}
    settings = Settings.from_comet(family, arguments, read_config(files["encoder/config.json"]))
    name = known_id or str(file or files[CHECKPOINT].parent.parent)
    decisive = json.dumps(
        [weights_digest, file_digest(files["encoder/tokenizer.json"]), asdict(settings)], sort_keys=True
    )
    return Checkpoint(name, settings, xxhash.xxh3_128_hexdigest(decisive.encode()), files, arguments)


def _plain_values(values: Any) -> dict[str, Any]:
    """Drops foreign objects, but refuses one that stands for a setting that decides scores."""

    def plain(value: Any) -> bool:
        if isinstance(value, list | tuple):
            return all(map(plain, value))
        return isinstance(value, str | int | float | None)

    if not isinstance(values, dict):
        return {}
    decisive = {key for defaults in COMET_DEFAULTS.values() for key in defaults}
    if foreign := [key for key, value in values.items() if key in decisive and not plain(value)]:
        raise UserError(f"The checkpoint's {foreign[0]} is a pickled object. Save it with a plain value.")
    return {key: value for key, value in values.items() if plain(value)}
