"""A fitted calibration: its file, what it may be applied to, and applying it."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from qe_ray.calibration.variants import BUCKETED, SCALE, bucket
from qe_ray.console import say
from qe_ray.errors import UserError
from qe_ray.options import COMETKIWI_22, PAPER
from qe_ray.signature import Signature
from qe_ray.tables.columns import fold
from qe_ray.tables.labels import language
from qe_ray.tables.loaded import LoadedTable
from qe_ray.tables.locations import Location, PathLike
from qe_ray.tables.metrics import Metric
from qe_ray.tables.outputs import write_json

FORMAT = 1
_PAPER_WIDTHS, _PAPER_K = {"de": 3.497, "zh": 2.756}, 0.2
_SCALE_TOLERANCE = 10
_ROWS_FOR_A_SPREAD = 8  # fewer can lie close together by chance


@dataclass
class Width:
    sigma: float
    k: float
    epsilon: float
    temperature: float | None = None  # of `partition`; σ where none was fitted
    training: dict[str, Any] = field(default_factory=dict)  # counts, the curve and cross-validated gains

    def __post_init__(self) -> None:
        numbers = (self.sigma, self.k, self.epsilon, self.temperature or 0)
        if not all(math.isfinite(number) and number >= 0 for number in numbers) or not self.sigma:
            raise ValueError("sigma must be positive, and k, epsilon and temperature not negative")


@dataclass
class Calibration:
    languages: dict[str, Width]
    shared: Width | None = None
    signature: Signature | None = None  # of the training scores, where they had one
    intervals: dict[str, Any] = field(default_factory=dict)  # by language pair
    column: str | None = None  # of the training scores, where they were no file
    name: str = "the calibration"
    file: Location | None = None

    @classmethod
    def of(cls, given: Calibration | PathLike) -> Calibration:
        if isinstance(given, Calibration):
            return given
        if given == PAPER:
            widths = {code: Width(width / _PAPER_K, _PAPER_K, width) for code, width in _PAPER_WIDTHS.items()}
            return cls(widths, name=PAPER)
        file = Location.of(given)
        with file.open() as binary:
            content = binary.read()
        try:
            stored = json.loads(content)
            if stored["format"] > FORMAT:
                raise UserError(f"{file} has format {stored['format']}, from a later qe-ray. Upgrade qe-ray.")
            return cls(
                {language(code): _width(entry) for code, entry in stored["languages"].items()},
                stored.get("shared") and _width(stored["shared"]),
                stored.get("signature") and Signature.from_json(stored["signature"]),
                stored.get("intervals", {}),
                stored.get("column"),
                os.fspath(given),
                file,
            )
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            reason = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise UserError(f"{file} is no calibration ({reason}). Make one with `qe-ray calibrate`.") from error

    @property
    def files(self) -> list[Location]:
        return [self.file] if self.file else []

    def save(self, target: Location | PathLike) -> None:
        write_json(
            target if isinstance(target, Location) else Location.of(target),
            {
                "format": FORMAT,
                "signature": self.signature and asdict(self.signature),
                "column": self.column,
                "languages": {code: asdict(width) for code, width in self.languages.items()},
                "shared": self.shared and asdict(self.shared),
                "intervals": self.intervals,
            },
        )

    def check_languages(self, codes: Iterable[str], table: str) -> None:
        if missing := sorted(set(codes) - self.languages.keys()):
            raise UserError(
                f"{table} has the target language {', '.join(missing)}, and {self.name} has only "
                f"{', '.join(self.languages)}. Calibrate on human scores in that language, or remove those rows."
            )

    def check_model(self, signature: Signature | None) -> bool:
        """Refuses another model's scores. False if either model is unknown, so that only scales can tell."""
        if signature and self.name == PAPER and not self.file:
            from qe_ray.models.comet.published import is_cometkiwi_22

            if not is_cometkiwi_22(signature):
                raise UserError(
                    f"The paper's widths are for {COMETKIWI_22}, and {signature.model} could not be recognised "
                    "as that model. Fit widths for it: use `run --train`, or `qe-ray calibrate`."
                )
            return True
        if not (signature and self.signature):
            return False
        if not signature.same_metric(self.signature):
            raise UserError(
                f"{self.name} was fitted to another model ({self.signature}) than that of these scores "
                f"({signature}). Calibrate again on this model's scores."
            )
        return True

    def check_scale(self, loaded: LoadedTable, metric: Metric) -> None:
        for code, rows in loaded.targets.masks():
            values, fitted = SCALE * metric.values[rows], self.languages[code].sigma
            least = 1 / _SCALE_TOLERANCE if np.ptp(values) and len(values) >= _ROWS_FOR_A_SPREAD else 0
            if not least <= values.std() / fitted <= _SCALE_TOLERANCE:
                raise UserError(
                    f"{metric.name} is on another scale than {self.name}: for {code}, σ of 100 × the score is "
                    f"{values.std():.4g} here and {fitted:.4g} there. Rescale it, or calibrate on this metric."
                )

    def check(self, loaded: LoadedTable, metric: Metric) -> None:
        self.check_languages((code for code, _ in loaded.targets.masks()), loaded.input.name)
        if not self.check_model(metric.signature):
            self.check_scale(loaded, metric)
            if self.column and not metric.file and fold(self.column) != fold(metric.name):
                say(f"{self.name} was fitted to {self.column}. It suits {metric.name} only if that is the same metric")

    def variants(self, loaded: LoadedTable, metric: Metric) -> dict[str, np.ndarray]:
        """Each variant that this calibration and this table allow, on the scale of s."""
        from qe_ray.calibration.partition import partition

        self.check(loaded, metric)
        scores, epsilon, temperature = SCALE * metric.values, np.empty(len(loaded)), np.empty(len(loaded))
        for code, rows in loaded.targets.masks():
            width = self.languages[code]
            epsilon[rows], temperature[rows] = width.epsilon, width.temperature or width.sigma
        found = {"raw": scores} | {mode: bucket(scores, epsilon, mode) for mode in BUCKETED}
        if self.shared:
            found["shared"] = bucket(scores, self.shared.epsilon)
        if loaded.sources is not None:
            found["partition"] = partition(scores, loaded.sources, temperature)
        return found


def _width(entry: dict[str, Any]) -> Width:
    return Width(entry["sigma"], entry["k"], entry["epsilon"], entry.get("temperature"), entry.get("training", {}))
