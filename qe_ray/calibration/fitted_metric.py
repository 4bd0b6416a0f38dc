"""What a calibration remembers of a metric, and whether other scores can be that metric's."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import product
from typing import Any

import numpy as np

from qe_ray.console import say
from qe_ray.errors import UserError
from qe_ray.options import COMETKIWI_22
from qe_ray.signature import Signature, Signatures
from qe_ray.tables.columns import fold
from qe_ray.tables.inputs import Input
from qe_ray.tables.metrics import DEFAULT_METRIC, Metric

ROWS_FOR_A_SPREAD = 8  # fewer can lie close together by chance
_SCALE_TOLERANCE = 10
_MOST_OUT_OF_RANGE = 0.1  # of the rows, since COMETKiwi's output is not clipped


@dataclass(frozen=True)
class FittedMetric:
    """A metric that a calibration was fitted to. None stands for what the calibration does not say.

    The methods take the calibration's name, for their messages.
    """

    name: str | None = None
    column: str | None = None  # None for scores from a file
    signature: Signature | None = None
    lower_is_better: bool | None = None

    @classmethod
    def of(cls, metric: Metric) -> FittedMetric:
        column = None if metric.file else metric.column or metric.name
        return cls(metric.name, column, metric.signature, metric.lower_is_better)

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> FittedMetric:
        signature = None if stored.get("signature") is None else Signature.from_json(stored["signature"])
        column = stored.get("column")
        return cls(stored.get("metric") or column, column, signature, stored.get("lower_is_better"))

    def to_json(self) -> dict[str, Any]:
        return {
            "metric": self.name,
            "column": self.column,
            "signature": self.signature and asdict(self.signature),
            "lower_is_better": self.lower_is_better,
        }

    def is_signed_by(self, signature: Signature | None) -> bool:
        return bool(signature and self.signature and signature.same_metric(self.signature))

    def is_named_like(self, metric: Metric) -> bool:
        return any(metric.answers_to(name) for name in (self.name, self.column) if name)

    def column_among(self, columns: Sequence[str], signatures: Signatures) -> str | None:
        """The column of a table that holds this metric: one with its signature, or else one with its name."""
        named = [column for column in columns if self.column and fold(column) == fold(self.column)]
        signed = [column for column, signature in signatures.items() if self.is_signed_by(signature)]
        return next(iter([column for column in signed if column in named] or signed or named), None)

    def check_model(self, signature: Signature | None, calibration: str) -> bool:
        """Refuses another model's scores. False if either model is unknown, so that only the scale can tell."""
        if not (signature and self.signature):
            return False
        if not self.is_signed_by(signature):
            raise UserError(
                f"{calibration} was fitted to another model. It is for {self.signature}, and these scores come from "
                f"{signature}. Calibrate again on this model's scores."
            )
        return True

    def check_range(self, metric: Metric) -> None:
        """Refuses scores that this metric cannot have given. A fitted calibration does not store a range."""

    def is_other_column(self, metric: Metric) -> bool:
        """Whether the scores come from a column of another name, and no signature vouches for them."""
        if metric.file or not self.column:
            return False
        return not (self.is_signed_by(metric.signature) or self.is_named_like(metric))

    def note_other_column(self, metric: Metric, calibration: str) -> None:
        if self.is_other_column(metric):
            say(f"{calibration} was fitted to {self.column}. It suits {metric.name} only if that is the same metric.")

    def refuse_other_column(self, metric: Metric, table_input: Input, calibration: str) -> None:
        """A table that also holds the fitted metric shows that the chosen column is another one."""
        if not (metric.column and self.is_other_column(metric)):
            return
        if column := self.column_among(table_input.column_names, table_input.signatures):
            raise UserError(
                f"{calibration} was fitted to the column {column}, and does not hold for {metric.name}. "
                f"Pass -m {column}, or calibrate on {metric.name}."
            )

    def directed(self, metric: Metric, calibration: str) -> Metric:
        """The metric with the direction that it was fitted in. Refuses one that is known to point the other way."""
        if self.lower_is_better is None or self.lower_is_better == metric.lower_is_better:
            return metric
        fitted, other = ("lower", "higher") if self.lower_is_better else ("higher", "lower")
        finding = f"{calibration} was fitted to a metric for which {fitted} is better"
        if metric.direction_stated or (metric.signature and not self.is_signed_by(metric.signature)):
            raise UserError(f"{finding}, but for {metric.name} {other} is better. Calibrate on {metric.name}.")
        if self.is_other_column(metric):
            raise UserError(
                f"{finding}, in the column {self.column}. If {metric.name} is the same metric, pass "
                f"--{fitted}-is-better {metric.name}. Otherwise calibrate on {metric.name}."
            )
        return replace(metric, lower_is_better=self.lower_is_better)


@dataclass(frozen=True)
class PaperMetric(FittedMetric):
    """COMETKiwi-22, which the paper's widths are for. Signed scores are known by its Hub id."""

    name: str | None = "cometkiwi"
    column: str | None = "cometkiwi"
    lower_is_better: bool | None = False

    def is_signed_by(self, signature: Signature | None) -> bool:
        return signature is not None and signature.model.lower() == COMETKIWI_22.lower()

    def is_named_like(self, metric: Metric) -> bool:
        return super().is_named_like(metric) or metric.answers_to(DEFAULT_METRIC)

    def column_among(self, columns: Sequence[str], signatures: Signatures) -> str | None:
        has_unsigned_default = DEFAULT_METRIC in columns and DEFAULT_METRIC not in signatures
        return super().column_among(columns, signatures) or (DEFAULT_METRIC if has_unsigned_default else None)

    def check_model(self, signature: Signature | None, calibration: str) -> bool:
        if signature and not self.is_signed_by(signature):
            raise UserError(
                f"The paper's widths are for {COMETKIWI_22}, and these scores are signed by {signature.model}. If that "
                "is a copy of it, use `qe-ray run --calibration paper`, which checks the copy and writes a "
                "calibration.json for it. For another model, fit widths with `qe-ray calibrate` or `run --train`."
            )
        return signature is not None

    def check_range(self, metric: Metric) -> None:
        if ((metric.values < 0) | (metric.values > 1)).mean() > _MOST_OUT_OF_RANGE:
            raise UserError(
                f"{metric.name} is on another scale than {COMETKIWI_22}, which the paper's widths are for: it runs "
                f"from {metric.values.min():.4g} to {metric.values.max():.4g}, not from 0 to 1. Pass that model's "
                "scores, or fit widths for this metric with `qe-ray calibrate`."
            )


def in_fitted_order(fitted: Sequence[FittedMetric], metrics: Sequence[Metric]) -> list[Metric]:
    """Pairs equally many metrics with the fitted ones: by signature, then by name, and the rest in their order."""
    tests: list[Callable[[FittedMetric, Metric], bool]] = [
        lambda wanted, metric: wanted.is_signed_by(metric.signature),
        lambda wanted, metric: wanted.is_named_like(metric),
        lambda wanted, metric: True,
    ]
    matched: dict[int, int] = {}  # from a place in `fitted` to an index in `metrics`
    for belong_together in tests:
        for (place, wanted), (index, metric) in product(enumerate(fitted), enumerate(metrics)):
            if place not in matched and index not in matched.values() and belong_together(wanted, metric):
                matched[place] = index
    return [metrics[matched[place]] for place in range(len(fitted))]


def is_on_scale(scores: np.ndarray, sigma: float) -> bool:
    """Whether the scores spread within a factor of ten of σ. Few scores, or equal ones, may spread less."""
    if scores.std() > _SCALE_TOLERANCE * sigma:
        return False
    return len(scores) < ROWS_FOR_A_SPREAD or not np.ptp(scores) or bool(_SCALE_TOLERANCE * scores.std() >= sigma)
