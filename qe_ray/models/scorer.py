"""Scoring in the caller's own process."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any

import numpy as np

from qe_ray.devices import local_device
from qe_ray.errors import UserError
from qe_ray.models.protocol import Prediction, Texts
from qe_ray.models.recipe import EngineChoice, Recipe
from qe_ray.options import COMETKIWI_22, DEVICES, MAX_SEGMENT_BYTES, choose


class Scorer:
    """A loaded model. `Scorer().score(sources, translations)` gives COMETKiwi's scores."""

    def __init__(
        self,
        model: str | os.PathLike[str] = COMETKIWI_22,
        *,
        precision: str | None = None,
        device: str = "auto",
        engine: EngineChoice = "fast",
        batch_tokens: int | None = None,
    ) -> None:
        device = local_device(choose("device", device, DEVICES))
        self.recipe = Recipe.checked(model, engine, device, precision, False, batch_tokens)
        self.signature = self.recipe.signature
        self.engine = self.recipe.load()

    def score(
        self, sources: Iterable[str], translations: Iterable[str], references: Iterable[str] | None = None
    ) -> np.ndarray:
        """One score a row, on the model's own scale. Identical rows get identical scores."""
        return self.predict(sources, translations, references).scores

    def predict(
        self, sources: Iterable[str], translations: Iterable[str], references: Iterable[str] | None = None
    ) -> Prediction:
        """The scores, which rows were truncated, and xCOMET's error spans."""
        name, settings = self.recipe.checkpoint.name, self.recipe.checkpoint.settings
        columns = {"sources": sources, "translations": translations}
        if references is not None:
            if "ref" not in settings.segments:
                raise UserError(f"{name} reads no reference. Leave out `references`.")
            columns["references"] = references
        elif settings.needs_reference:
            raise UserError(f"{name} needs a reference for each row. Pass `references`.")
        lists = [_strings(label, column) for label, column in columns.items()]
        if len({len(column) for column in lists}) > 1:
            counts = ", ".join(f"{len(column)} {label}" for label, column in zip(columns, lists, strict=True))
            raise UserError(f"Got {counts}. Pass one of each for every row.")

        numbers: dict[tuple[str, ...], int] = {}
        rows = [numbers.setdefault(row, len(numbers)) for row in zip(*lists, strict=True)]
        if not rows:
            return Prediction.join([])
        found = self.engine.predict(Texts(*zip(*numbers, strict=True)))
        scores = found.scores[rows]
        if not (finite := np.isfinite(scores)).all():
            raise UserError(f"The score at index {finite.argmin()} is not finite. Try precision='fp32'.")
        extras = {key: [values[row] for row in rows] for key, values in found.extras.items()}
        return Prediction(scores, found.truncated[rows], found.tokens, extras)


def _strings(label: str, column: Any) -> list[str]:
    if isinstance(column, str | bytes):
        raise UserError(f"`{label}` is one string. Pass a list of strings.")
    values = column.to_pylist() if hasattr(column, "to_pylist") else list(column)
    for index, value in enumerate(values):
        if isinstance(value, str):
            if len(value) * 4 > MAX_SEGMENT_BYTES and len(value.encode()) > MAX_SEGMENT_BYTES:
                raise UserError(f"{label}[{index}] is over 1 MB. Split it into segments.")
        elif value is None or repr(value) in ("nan", "<NA>"):  # how pandas spells a null
            values[index] = ""
        else:
            raise UserError(f"{label}[{index}] is a {type(value).__name__}. Pass strings.")
    return values
