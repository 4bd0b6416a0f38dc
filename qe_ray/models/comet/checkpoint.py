"""Opens a model by name: its files, its resolved settings and its identity. Loads no weights."""

from __future__ import annotations

import json
import os
import re
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import xxhash
import yaml

from qe_ray.engine.layout import EncoderSettings, embedding_name
from qe_ray.engine.weights import Weights, read_weights
from qe_ray.errors import UserError
from qe_ray.models.comet.layout import weight_shapes
from qe_ray.models.comet.settings import COMET_DEFAULTS, COSINE, UNIFIED, XCOMET, Settings
from qe_ray.models.files import (
    Folder,
    HubRepository,
    MissingFileError,
    Repository,
    file_digest,
    refuse_lfs_pointer,
    repository,
)

CHECKPOINT, HPARAMS, MODULES = "checkpoints/model.ckpt", "hparams.yaml", "modules.json"
ORIGIN = "origin.json"  # `qe-ray fetch` notes here which Hub model a folder is a copy of


@dataclass(frozen=True)
class Checkpoint:
    name: str  # the Hub id where it is known, else the path
    settings: Settings
    identity: str
    files: dict[str, Path]  # by their names in a self-contained folder
    digests: dict[str, str]
    comet_arguments: dict[str, Any]

    @property
    def tokenizer_path(self) -> Path:
        return self.files.get("encoder/tokenizer.json") or self.files["tokenizer.json"]

    def weights(self) -> Weights:
        name = CHECKPOINT if CHECKPOINT in self.files else "model.safetensors"
        return read_weights(self.files[name], Path(name).suffix)

    def check_fast_engine(self) -> None:
        self.settings.check_fast_engine(self.name)
        weights = self.weights()
        token_types = weights.tensors.get(self.settings.encoder_prefix + embedding_name("token_type"))
        weights.require(weight_shapes(self.settings, token_types.shape[0] if token_types else 1))


def open_checkpoint(model: str | os.PathLike[str]) -> Checkpoint:
    """`model` is a Hub id, a folder or a .ckpt file."""
    name = os.fspath(model)
    path = Path(name).expanduser().absolute()  # not resolved: the Hub's cache links to nameless blobs
    if path.is_file():
        if path.suffix.lower() in (".csv", ".tsv", ".txt", ".jsonl", ".parquet", ".json", ".yaml"):
            raise UserError(f"{name} is no model. Give --model a Hub id, a model's folder or a .ckpt file.")
        above = path.parent.parent
        return _open_comet(Folder(above if Folder(above).has(HPARAMS) else path.parent), path)
    fetched = path / "model"  # as `qe-ray fetch` leaves it
    repo = (
        Folder(fetched)
        if fetched.is_dir() and not any(map(Folder(path).has, (CHECKPOINT, MODULES)))
        else repository(name)
    )
    if _is_sentence_encoder(repo):
        return _open_sentence_encoder(repo)
    return _open_comet(repo, None)


def _is_sentence_encoder(repo: Repository) -> bool:
    if isinstance(repo, Folder) or repo.has(HPARAMS) or repo.has(MODULES):
        return repo.has(MODULES) and not repo.has(HPARAMS)
    try:
        repo.get(HPARAMS)
    except MissingFileError as no_hparams:
        try:
            repo.get(MODULES)
        except UserError:
            raise no_hparams from None
        return True
    return False


def _open_comet(repo: Repository, file: Path | None) -> Checkpoint:
    files = {CHECKPOINT: refuse_lfs_pointer(file) if file else repo.get(CHECKPOINT)}
    saved = read_weights(files[CHECKPOINT], ".ckpt").saved
    described: dict[str, Any] = {}
    if repo.has(HPARAMS):
        files[HPARAMS] = repo.get(HPARAMS)
        described = _parse(files[HPARAMS])
    stated = _plain_values(saved.get("hyper_parameters"))
    family = described.get("class_identifier") or stated.get("class_identifier")
    if family not in COMET_DEFAULTS or not stated:
        raise UserError(
            f"{files[CHECKPOINT]} is no COMET checkpoint: it needs hyper_parameters, and a known "
            f"class_identifier there or in hparams.yaml (found: {family}). Pass a COMET model's folder."
        )
    digests = {CHECKPOINT: file_digest(files[CHECKPOINT])}
    hub_id = _hub_id(repo, digests[CHECKPOINT])
    arguments = COMET_DEFAULTS[family] | stated

    # unbabel-comet 2.2.4 and older mixed these classes with softmax whatever they stated.
    trained_with_softmax = family in (UNIFIED, XCOMET) and (
        (hub_id or "").lower().startswith("unbabel/") or str(saved.get("pytorch-lightning_version")).startswith("1.")
    )
    if trained_with_softmax or "sparsemax_patch" in (
        described.get("layer_transformation"),
        arguments["layer_transformation"],
    ):
        arguments["layer_transformation"] = "softmax"

    if isinstance(repo, Folder) and (repo.path / "encoder").is_dir():
        encoder: Repository = Folder(repo.path / "encoder")
    else:
        encoder = repository(arguments["pretrained_model"])
    files |= {f"encoder/{name}": encoder.get(name) for name in ("config.json", "tokenizer.json")}
    settings = Settings.from_comet(family, arguments, _parse(files["encoder/config.json"]))
    name = hub_id or str(file or files[CHECKPOINT].parent.parent)
    return _identified(name, settings, files, digests, arguments)


def _open_sentence_encoder(repo: Repository) -> Checkpoint:
    label = repo.id if isinstance(repo, HubRepository) else str(repo.path)
    unknown = UserError(
        f"{label} is a sentence encoder of a kind that qe-ray lacks: it runs a BERT with mean pooling, "
        "such as sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2."
    )
    modules = [module["type"].rpartition(".")[2] for module in _parse(repo.get(MODULES))]
    if [module for module in modules if module != "Normalize"] != ["Transformer", "Pooling"]:
        raise unknown
    small = (MODULES, "config.json", "sentence_bert_config.json", "1_Pooling/config.json")
    files = {name: repo.get(name) for name in small}
    _, config, sentence, pooling = (_parse(files[name]) for name in small)
    modes = [key for key, on in pooling.items() if key.startswith("pooling_mode") and on]
    if config["model_type"] != "bert" or modes != ["pooling_mode_mean_tokens"] or sentence["do_lower_case"]:
        raise unknown
    files |= {name: repo.get(name) for name in ("tokenizer.json", "model.safetensors")}
    digests = {"model.safetensors": file_digest(files["model.safetensors"])}
    encoder = EncoderSettings.from_config(config, "bert")
    settings = Settings(COSINE, encoder, sentence["max_seq_length"], layer=encoder.layers, pool="avg")
    return _identified(_hub_id(repo, digests["model.safetensors"]) or label, settings, files, digests, {})


def _identified(
    name: str, settings: Settings, files: dict[str, Path], weights: dict[str, str], arguments: dict[str, Any]
) -> Checkpoint:
    digests = weights | {key: file_digest(path) for key, path in files.items() if key not in weights}
    tokenizer = next(digest for key, digest in digests.items() if key.endswith("tokenizer.json"))
    decisive = json.dumps([*weights.values(), tokenizer, asdict(settings)], sort_keys=True)
    return Checkpoint(name, settings, xxhash.xxh3_128_hexdigest(decisive.encode()), files, digests, arguments)


def _hub_id(repo: Repository, weights_digest: str) -> str | None:
    if isinstance(repo, HubRepository):
        return repo.id
    if repo.has(ORIGIN) and weights_digest in (origin := _parse(repo.get(ORIGIN)))["digests"].values():
        return str(origin["hub_id"])
    in_cache = re.search(r"/models--([^/]+)/snapshots/[^/]+$", repo.path.as_posix())
    return in_cache[1].replace("--", "/") if in_cache else None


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


def _parse(path: Path) -> Any:
    try:
        text = path.read_bytes()
        # BaseLoader builds strings only, so Python tags in a Lightning file run nothing.
        return (yaml.load(text, yaml.BaseLoader) or {}) if path.suffix == ".yaml" else json.loads(text)
    except (ValueError, yaml.YAMLError) as error:
        raise UserError(f"{path} is damaged ({error}). Download the model again.") from error
