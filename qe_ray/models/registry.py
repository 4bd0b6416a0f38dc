"""How a model's name finds its family. A family is a module with a function `open_model`."""

import os
import re
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from qe_ray.errors import UserError
from qe_ray.models.files import Folder, MissingFileError, Repository, repository
from qe_ray.models.long_rows import SPLIT, SplitLongRows
from qe_ray.models.protocol import Model
from qe_ray.options import JUDGE_PREFIXES, ModelOptions

ModelLike = str | os.PathLike[str] | Model

# These families take the name itself.
_BY_NAME = {
    r"(?i:bleu|chrf)": "sacrebleu",
    f"({'|'.join(JUDGE_PREFIXES)}).+": "llm",
    r"[\w.]+:[\w.]+": "custom",
    r".*\.ckpt": "comet.model",
}
# These take a folder or a Hub repository, which the first of these files marks as theirs.
_BY_FILE = {
    "hparams.yaml": "comet.model",
    "modules.json": "sentence",
    "config.json": "metricx",
}


def open_model(model: ModelLike, options: ModelOptions) -> Model:
    """Finds the model's files, and refuses all that can be refused without loading it."""
    opened = (model if isinstance(model, Model) else _open_named(model, options)).snapshot()
    return SplitLongRows(opened) if options.long == "split" and SPLIT not in opened.settings else opened


def check_judge_options(models: Sequence[Model], options: ModelOptions) -> None:
    """Refuses a server or a prompt that none of a job's models would use, and one prompt for two kinds of judge."""
    kinds = {prefix for prefix in JUDGE_PREFIXES for model in models if model.name.startswith(prefix)}
    if not kinds and (options.llm_url or options.prompt):
        raise UserError(
            f"--llm-url and --prompt are for LLM judges, and {models[0].name} is not one. "
            "Name one with --model mqm:NAME or --model da:NAME."
        )
    if options.prompt and len(kinds) > 1:
        raise UserError("One --prompt cannot ask both for a score (da:) and for errors (mqm:). Run them one by one.")


def _open_named(model: str | os.PathLike[str], options: ModelOptions) -> Model:
    if not isinstance(model, str | os.PathLike):
        raise UserError(f"{model!r} is not a model. Pass a name, a path, or an instance of a subclass of qe_ray.Model.")
    name = os.fspath(model)
    for pattern, family in _BY_NAME.items():
        if re.fullmatch(pattern, name):
            return _open_with(family, name, options)
    if Path(name).expanduser().is_file():
        raise UserError(f"{name} is not a model. Give --model a Hub id, a model's folder or a .ckpt file.")
    repo = repository(name)
    return _open_with(_family_of(repo), repo, options)


def _open_with(family: str, place: str | Repository, options: ModelOptions) -> Model:
    model: Model = import_module(f"qe_ray.models.{family}").open_model(place, options)
    return model


def _family_of(repo: Repository) -> str:
    """A cached marker spares asking the Hub. But every transformer has a config.json, so that one proves nothing."""
    for marker, family in _BY_FILE.items():
        if repo.has(marker) and (isinstance(repo, Folder) or marker != "config.json"):
            return family
    if isinstance(repo, Folder):
        return "comet.model"  # whose checkpoint can describe itself
    refusals = []
    for marker, family in _BY_FILE.items():
        try:
            repo.get(marker)
        except MissingFileError as refusal:
            refusals.append(refusal)
        else:
            return family
    raise refusals[0]
