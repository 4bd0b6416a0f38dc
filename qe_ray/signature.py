"""What produced a set of scores."""

from __future__ import annotations

from dataclasses import dataclass

# Raise this with any change that moves scores, so that finished parts are not reused across it.
SCORING_VERSION = 1


@dataclass(frozen=True)
class Signature:
    model: str  # a label: only `identity` says whether two models are the same
    identity: str  # a hash of the weights, the tokenizer and the resolved settings
    engine: str
    precision: str
    reference: bool
    version: int = SCORING_VERSION

    @property
    def key(self) -> str:
        """Equal for scores that may stand in for each other."""
        return f"{self.identity}-{self.engine}-{self.precision}{'-ref' * self.reference}-v{self.version}"

    def same_metric(self, other: Signature) -> bool:
        """Whether the scores are on one scale, whatever the engine and the precision."""
        return (self.identity, self.reference) == (other.identity, other.reference)

    def __str__(self) -> str:
        reference = "|ref:yes" * self.reference
        return (
            f"model:{self.model}|id:{self.identity[:12]}|engine:{self.engine}"
            f"|precision:{self.precision}{reference}|version:{self.version}"
        )
