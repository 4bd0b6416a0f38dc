"""What produced a column of scores."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

# Raise this with any change that moves scores, so that finished parts are not reused across it.
SCORING_VERSION = 1


@dataclass(frozen=True)
class Signature:
    """Which model gave a column of scores, how it ran, and which way the scores point."""

    model: str  # a label: only `identity` says whether two models are the same
    identity: str  # a hash of all that decides the scores: weights, tokenizer and settings
    engine: str
    precision: str
    reference: bool
    version: int = SCORING_VERSION
    lower_is_better: bool = False
    settings: str = ""  # for people, such as "long:split"; `identity` covers them
    details: tuple[str, ...] = ()  # the model's other columns, such as error_spans

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Signature:
        """Raises TypeError if a member is missing, unknown or of the wrong type."""
        signature = cls(**{**stored, "details": tuple(stored.get("details", ()))})
        texts = (signature.model, signature.identity, signature.engine, signature.precision, signature.settings)
        if not all(isinstance(text, str) for text in (*texts, *signature.details)):
            raise TypeError("a name in its signature is not text")
        if not (isinstance(signature.reference, bool) and isinstance(signature.lower_is_better, bool)):
            raise TypeError("`reference` or `lower_is_better` in its signature is neither true nor false")
        return signature

    @property
    def key(self) -> str:
        """Equal for scores that may stand in for each other."""
        reference = "-ref" if self.reference else ""
        return f"{self.identity}-{self.engine}-{self.precision}{reference}-v{self.version}"

    def same_metric(self, other: Signature) -> bool:
        """Whether the scores are on one scale, whatever the engine and the precision."""
        return (self.identity, self.reference) == (other.identity, other.reference)

    def __str__(self) -> str:
        parts = [f"model:{self.model}", f"id:{self.identity[:12]}", f"engine:{self.engine}"]
        parts.append(f"precision:{self.precision}")
        if self.reference:
            parts.append("ref:yes")
        if self.lower_is_better:
            parts.append("better:lower")
        if self.settings:
            parts.append(self.settings)
        return "|".join([*parts, f"version:{self.version}"])


Signatures = Mapping[str, Signature]  # by the name of their column


def detail_column(metric: str, detail: str) -> str:
    """`error_spans` beside `qe_score`, but `xcomet_error_spans` beside a column named `xcomet`."""
    return detail if metric == "qe_score" else f"{metric}_{detail}"


def columns_of(metric: str, signature: Signature) -> list[str]:
    """The column of scores, and the other columns that its model wrote beside it."""
    return [metric, *(detail_column(metric, detail) for detail in signature.details)]
