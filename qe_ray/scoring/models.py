"""The models of a job, by the names of their columns."""

import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from qe_ray.console import say
from qe_ray.errors import UserError
from qe_ray.models.protocol import Model
from qe_ray.models.registry import ModelLike, check_judge_options, open_model
from qe_ray.options import JobOptions, ModelOptions
from qe_ray.scoring.placement import job_device
from qe_ray.signature import columns_of
from qe_ray.tables.columns import OUR_COLUMNS, fold
from qe_ray.tables.languages import untrained_languages

ModelsLike = ModelLike | Sequence[ModelLike] | Mapping[str, ModelLike]  # a string may be NAME=MODEL


def open_models(given: ModelsLike, options: ModelOptions, job: JobOptions, use_reference: bool) -> dict[str, Model]:
    """One model without a name gives qe_score. Each of several is named after itself, unless it was given a name."""
    listed: Sequence[Any] = given if isinstance(given, list | tuple) else [given]
    entries = list(given.items() if isinstance(given, Mapping) else map(_split_name, listed))
    if not entries:
        raise UserError("The list of models is empty. Name at least one.")
    options = replace(options, device=job_device(options.device, job))
    models = [open_model(model, options) for _, model in entries]
    if use_reference:
        # If none of them reads a reference, `with_reference` refuses it.
        readers = [model for model in models if model.accepts_reference or "ref_text" in model.fields] or models
        models = [model.with_reference() if model in readers else model for model in models]
    if options.precision and all(model.precision != options.precision for model in models):
        raise UserError(f"{models[0].name} has a precision of its own ({models[0].precision}). Leave out --precision.")
    check_judge_options(models, options)
    names = [
        name or ("qe_score" if len(entries) == 1 else _name_after(model))
        for (name, _), model in zip(entries, models, strict=True)
    ]
    _check_names(names, models)
    return dict(zip(names, models, strict=True))


def say_untrained_languages(models: Iterable[Model], codes: Collection[str]) -> None:
    for model in models:
        if model.languages and (untrained := untrained_languages(codes, model.languages)):
            say(f"{model.name} was not trained on {', '.join(untrained)}, so its scores there may mean little")


def _split_name(model: ModelLike) -> tuple[str | None, ModelLike]:
    """A file such as epoch=3.ckpt is not taken for a name and a model."""
    if isinstance(model, str) and (named := re.fullmatch(r"([\w-]+)=(.+)", model)) and not Path(model).exists():
        return named[1], named[2]
    return None, model


def _name_after(model: Model) -> str:
    """`LaBSE` for sentence-transformers/LaBSE, and `Ratio` for package.module:Ratio."""
    last_part = re.split(r"[/:]", model.name.replace(os.sep, "/").rstrip("/"))[-1]
    return re.sub(r"[^\w-]+", "_", model.short_name or last_part)


def _check_names(names: list[str], models: list[Model]) -> None:
    taken = set(OUR_COLUMNS) - {"qe_score"}
    for name, model in zip(names, models, strict=True):
        for column in columns_of(name, model.signature):
            if fold(column) in taken:
                raise UserError(
                    f"The scores of {model.name} cannot be named {column}, since another column has that name. "
                    "Choose one with --model NAME=MODEL."
                )
            taken.add(fold(column))
