"""Scoring in the caller's own process."""

import os
from collections.abc import Iterable
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np

from qe_ray.devices import local_device
from qe_ray.errors import UserError
from qe_ray.models.protocol import Engine, Prediction, Rows, Wrapper
from qe_ray.models.registry import ModelLike, open_model
from qe_ray.options import COMETKIWI_22, MAX_SEGMENT_BYTES, ModelOptions

_FIELDS = {"sources": "src_text", "translations": "tgt_text", "references": "ref_text"}


class Scorer(Wrapper):
    """A loaded model. `Scorer().score(sources, translations)` gives COMETKiwi's scores.

    It can be passed to any function as `model=`. Pickling it leaves the weights behind: the copy loads
    them when it is first used.
    """

    def __init__(
        self,
        model: ModelLike = COMETKIWI_22,
        *,
        precision: str | None = None,
        device: str = ModelOptions.device,
        engine: str = ModelOptions.engine,
        batch_tokens: int | None = None,
        long: str = ModelOptions.long,
        llm_url: str | None = None,
        llm_concurrency: int = ModelOptions.llm_concurrency,
        prompt: str | os.PathLike[str] | None = None,
    ) -> None:
        options = ModelOptions(
            engine, local_device(device), precision, batch_tokens, long, llm_url, llm_concurrency, prompt
        )
        super().__init__(open_model(model, options))
        self.load()

    @cached_property
    def engine(self) -> Engine:
        return self.inner.load()

    def load(self) -> Engine:
        return self.engine

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "engine"}

    def score(
        self,
        sources: Iterable[str],
        translations: Iterable[str],
        references: Iterable[str] | None = None,
        *,
        src_lang: str | Iterable[str] = "",
        tgt_lang: str | Iterable[str] = "",
    ) -> np.ndarray:
        """One score a row, on the model's own scale. Identical rows get identical scores."""
        scores: np.ndarray = self.predict_rows(_rows(sources, translations, references, src_lang, tgt_lang)).scores
        return scores

    def predict(
        self,
        sources: Iterable[str],
        translations: Iterable[str],
        references: Iterable[str] | None = None,
        *,
        src_lang: str | Iterable[str] = "",
        tgt_lang: str | Iterable[str] = "",
    ) -> Prediction:
        """The scores, each row's flags, and the model's other columns, such as xCOMET's error spans.

        A language is one code for all rows, or a code for each.
        """
        from qe_ray.tables.text_flags import text_flags

        rows = _rows(sources, translations, references, src_lang, tgt_lang)
        prediction = self.predict_rows(rows)
        masks = text_flags(rows["src_text"], rows["tgt_text"], rows.get("ref_text"), rows["tgt_lang"])
        masks["truncated"] = prediction.truncated
        prediction.flags = [list(compress(masks, raised)) for raised in zip(*masks.values(), strict=True)]
        return prediction

    def predict_rows(self, rows: Rows) -> Prediction:
        """For columns under the names of the model's fields. It gives no flags."""
        fields = self.with_reference().fields if "ref_text" in rows else self.fields
        if "ref_text" in fields and "ref_text" not in rows:
            raise UserError(f"{self.name} needs a reference for each row. Pass `references`.")
        if missing := [name for name in fields if name not in rows]:
            raise UserError(f"{self.name} reads the column {missing[0]}. Pass a table to qe_ray.score instead.")
        distinct: dict[tuple[str, ...], int] = {}
        numbers = [
            distinct.setdefault(row, len(distinct)) for row in zip(*(rows[name] for name in fields), strict=True)
        ]
        if not numbers:
            return Prediction([])
        prediction = self.engine.predict(dict(zip(fields, map(list, zip(*distinct, strict=True)), strict=True)))
        scores = prediction.scores[numbers]
        if not (finite := np.isfinite(scores)).all():
            if why := prediction.failures.get(numbers[finite.argmin()]):
                raise UserError(f"The row at index {finite.argmin()} cannot be scored: {why}. Correct or remove it.")
            raise UserError(f"The score at index {finite.argmin()} is not finite. Try precision='fp32'.")
        extras = {name: [values[number] for number in numbers] for name, values in prediction.extras.items()}
        return Prediction(scores, prediction.truncated[numbers], prediction.tokens, extras)


def _rows(sources: Any, translations: Any, references: Any, src_lang: Any, tgt_lang: Any) -> dict[str, list[str]]:
    given = {"sources": _strings("sources", sources), "translations": _strings("translations", translations)}
    if references is not None:
        given["references"] = _strings("references", references)
    for name, codes in (("src_lang", src_lang), ("tgt_lang", tgt_lang)):
        if not isinstance(codes, str):
            given[name] = _strings(name, codes)
    if len({len(column) for column in given.values()}) > 1:
        counts = ", ".join(f"{len(column)} {name}" for name, column in given.items())
        raise UserError(f"Got {counts}. Pass one of each for every row.")
    count = len(given["sources"])
    rows = {"src_lang": [src_lang] * count, "tgt_lang": [tgt_lang] * count}
    return rows | {_FIELDS.get(name, name): column for name, column in given.items()}


def _strings(label: str, column: Any) -> list[str]:
    if isinstance(column, str | bytes):
        raise UserError(f"`{label}` is one string. Pass a list of strings.")
    values = column.to_pylist() if hasattr(column, "to_pylist") else list(column)
    for index, value in enumerate(values):
        if isinstance(value, str):
            try:
                size = len(value.encode())
            except UnicodeEncodeError as error:
                raise UserError(f"{label}[{index}] holds half of a character (a lone surrogate). Remove it.") from error
            if size > MAX_SEGMENT_BYTES:
                raise UserError(f"{label}[{index}] is over 1 MB. Split it into segments.")
        elif value is None or repr(value) in ("nan", "<NA>"):  # how pandas spells a null
            values[index] = ""
        else:
            raise UserError(f"{label}[{index}] is a {type(value).__name__}. Pass strings.")
    return values
