"""A fitted calibration: where it comes from, and which scores it may be applied to."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from qe_ray.calibration.combination import Combination
from qe_ray.calibration.fitted_metric import FittedMetric, PaperMetric, in_fitted_order, is_on_scale
from qe_ray.calibration.stored import FORMAT, read_stored
from qe_ray.calibration.variants import PAPER, SCALE
from qe_ray.errors import UserError
from qe_ray.formatting import counted
from qe_ray.signature import Signature
from qe_ray.tables.columns import missing_column
from qe_ray.tables.inputs import Input
from qe_ray.tables.loaded import LoadedTable
from qe_ray.tables.locations import Location, PathLike
from qe_ray.tables.metrics import DEFAULT_METRIC, Metric, MetricLike, Names, chosen_metric, chosen_metrics
from qe_ray.tables.outputs import write_json

_PAPER_WIDTHS, _PAPER_K = {"de": 3.497, "zh": 2.756}, 0.2
_WITHOUT_COMBINATION = "`submit` and `evaluate` can also leave out the combined variants, with --no-combination."


@dataclass
class Width:
    """How the scores of one target language are tied. All but `k` are on the scale of s."""

    sigma: float
    k: float
    epsilon: float
    temperature: float | None = None  # of `partition`, which uses σ where none was fitted
    training: dict[str, Any] = field(default_factory=dict)  # counts, the curve and cross-validated gains

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Width:
        training = stored.get("training") or {}
        return cls(stored["sigma"], stored["k"], stored["epsilon"], stored.get("temperature"), training)


@dataclass
class Calibration:
    """All that `calibrate` fits: bucket widths, a combination and intervals. The widths are for the first metric."""

    languages: dict[str, Width]  # by target language
    shared: Width | None = None
    metrics: list[FittedMetric] = field(default_factory=lambda: [FittedMetric()])
    intervals: dict[str, Any] = field(default_factory=dict)  # by language pair
    combinations: dict[str, Combination] = field(default_factory=dict)  # by target language
    human_lower_is_better: bool = False
    name: str = "the calibration"
    file: Location | None = None

    @classmethod
    def of(cls, given: Calibration | PathLike) -> Calibration:
        """From a calibration.json, or `paper` for the published widths."""
        if isinstance(given, Calibration):
            return given
        if given == PAPER:
            return cls.paper()
        file = Location.of(given)
        try:
            stored = read_stored(file)
            metrics = [FittedMetric.from_json(metric) for metric in (stored, *stored["other_metrics"])]
        except (ValueError, TypeError, RecursionError) as error:
            raise UserError(
                f"{file} is not a usable calibration ({error}). Correct it, or make one with `qe-ray calibrate`."
            ) from error
        return cls(
            {code: Width.from_json(width) for code, width in stored["languages"].items()},
            Width.from_json(stored["shared"]) if stored.get("shared") else None,
            metrics,
            stored["intervals"],
            {code: Combination.from_json(combination) for code, combination in stored["combinations"].items()},
            bool(stored.get("human_lower_is_better")),
            os.fspath(given),
            file,
        )

    @classmethod
    def paper(cls, signature: Signature | None = None) -> Calibration:
        """The published widths. `signature` ties them to a copy of COMETKiwi-22 that the caller has checked."""
        widths = {code: Width(width / _PAPER_K, _PAPER_K, width) for code, width in _PAPER_WIDTHS.items()}
        metric = FittedMetric(signature=signature, lower_is_better=False) if signature else PaperMetric()
        return cls(widths, metrics=[metric], name=PAPER)

    def save(self, target: Location | PathLike) -> None:
        first, *others = (metric.to_json() for metric in self.metrics)
        content = {
            "format": FORMAT,
            **first,
            "other_metrics": others,
            "human_lower_is_better": self.human_lower_is_better,
            "languages": {code: asdict(width) for code, width in self.languages.items()},
            "shared": self.shared and asdict(self.shared),
            "combinations": {code: combination.to_json() for code, combination in self.combinations.items()},
            "intervals": self.intervals,
        }
        write_json(target if isinstance(target, Location) else Location.of(target), content)

    @property
    def files(self) -> list[Location]:
        return [self.file] if self.file else []

    @property
    def signature(self) -> Signature | None:
        return self.metrics[0].signature

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that its variants read, beside the languages and the metrics."""
        needed = {column for combination in self.combinations.values() for column in combination.columns}
        return ("doc_id", "src_text", *sorted(needed))

    @property
    def is_paper(self) -> bool:
        return self.name == PAPER and self.file is None

    def without_combination(self) -> Calibration:
        return replace(self, metrics=self.metrics[:1], combinations={})

    def chosen_metrics(self, metric: MetricLike | None, table_input: Input) -> MetricLike:
        """What -m names. Without it, the table's columns that hold the fitted metrics.

        If none of those is among the scores that qe-ray put in the table, then the user means qe-ray's scores.
        """
        if metric is not None:
            return metric
        names, signatures = table_input.peek()
        columns = [fitted.column_among(names, signatures) for fitted in self.metrics]
        scored_by_qe_ray = set(signatures) or {DEFAULT_METRIC}.intersection(names)
        if all(columns) and (not scored_by_qe_ray or scored_by_qe_ray.intersection(columns)):
            return columns
        return chosen_metric(None, table_input) if len(self.metrics) == 1 else chosen_metrics(None, table_input)

    def directed(self, loaded: LoadedTable, lower_is_better: Names = (), higher_is_better: Names = ()) -> LoadedTable:
        """The table with its metrics in the fitted order and directions, which the user's must not contradict.

        The human scores point the same way as in training, unless the user says otherwise.
        """
        self._check_count(len(loaded.metrics))
        if self.human_lower_is_better:
            loaded = replace(loaded, human_lower_is_better=True)
        loaded = loaded.directed(lower_is_better, higher_is_better)
        metrics = zip(self.metrics, in_fitted_order(self.metrics, loaded.metrics), strict=True)
        return replace(loaded, metrics=[fitted.directed(metric, self.name) for fitted, metric in metrics])

    def targets(self, loaded: LoadedTable) -> dict[str, np.ndarray]:
        """The rows of each target language. A table without languages is taken to be in the calibration's only one."""
        if loaded.has("tgt_lang"):
            targets = dict(loaded.targets.masks())
            if missing := sorted(targets.keys() - self.languages.keys()):
                raise UserError(
                    f"{loaded.input.name} has the target language {', '.join(missing)}, and {self.name} has only "
                    f"{', '.join(self.languages)}. Calibrate on human scores in that language, or remove those rows."
                )
            return targets
        if len(self.languages) > 1:
            raise UserError(
                f"{loaded.input.name} states no target language, and {self.name} has {', '.join(self.languages)}. "
                "Name it with --tgt-lang."
            )
        return {code: np.ones(len(loaded), bool) for code in self.languages}

    def check_table(self, loaded: LoadedTable) -> None:
        """Refuses a table with another language, or without a column that the combination reads. Needs no scores."""
        combinations = [self.combinations[code] for code in self.targets(loaded) if code in self.combinations]
        if not (loaded.has("doc_id") or loaded.has("src_text")):
            return  # such a table gets no combined variants
        for column in sorted({column for combination in combinations for column in combination.columns}):
            if not loaded.has(column):
                refit = "with --no-system-mean" if column == "tgt_system" else "on a table without it"
                way_out = (
                    f"The combination in {self.name} needs it. Name it with --column {column}=YOUR_NAME, or "
                    f"calibrate {refit}. {_WITHOUT_COMBINATION}"
                )
                raise missing_column(loaded.input.name, column, loaded.input.column_names, way_out)

    def check_model(self, signature: Signature | None) -> bool:
        """Refuses another model than the first metric's. False if either is unknown, so that only scales can tell."""
        return self.metrics[0].check_model(signature, self.name)

    def check_models(self, signatures: Sequence[Signature]) -> None:
        """Refuses a job whose models leave out one of the combination's."""
        if len(signatures) < len(self.metrics):
            self._check_count(len(signatures))
        for fitted in self.metrics:
            if not any(map(fitted.is_signed_by, signatures)):
                fitted.check_model(signatures[0], self.name)

    def check_scale(self, loaded: LoadedTable, metric: Metric, position: int = 0) -> None:
        """Refuses scores that spread far more or less than in training. `position` counts the fitted metrics."""
        for code, rows in self.targets(loaded).items():
            if position == 0:
                sigma = self.languages[code].sigma
            elif code in self.combinations:
                sigma = self.combinations[code].sigmas[position]
            else:
                continue  # only a combination reads the later metrics
            scores = SCALE * metric.values[rows]
            if sigma and not is_on_scale(scores, sigma):
                raise UserError(
                    f"{metric.name} is on another scale than {self.name}: for {code}, σ of 100 × the score is "
                    f"{scores.std():.4g} here and {sigma:.4g} there. Rescale it, or calibrate on this metric."
                )

    def check(self, loaded: LoadedTable, strict: bool = True) -> None:
        """Refuses a table or metrics that the calibration is not for. `loaded` comes from `directed`.

        `strict=False` allows another unsigned column even where the table also holds the fitted metric.
        """
        self.check_table(loaded)
        for position, (fitted, metric) in enumerate(zip(self.metrics, loaded.metrics, strict=True)):
            if not fitted.check_model(metric.signature, self.name):
                if strict and not metric.signature:
                    fitted.refuse_other_column(metric, loaded.input, self.name)
                fitted.check_range(metric)
                self.check_scale(loaded, metric, position)
                fitted.note_other_column(metric, self.name)

    def _check_count(self, count: int) -> None:
        if count == len(self.metrics):
            return
        if len(self.metrics) == 1:
            raise UserError(f"{self.name} was fitted to one metric, not {count}. Choose one, or calibrate on them all.")
        names = " ".join(fitted.name or "FILE" for fitted in self.metrics)
        raise UserError(
            f"{self.name} combines {counted(len(self.metrics), 'metric')}, but this command was given {count}. "
            f"Pass -m {names}. {_WITHOUT_COMBINATION}"
        )
