"""Fitting ε, the partition's temperature and the combination to training labels, and estimating what they gain."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from qe_ray.calibration.calibration import Calibration, Width
from qe_ray.calibration.combination import Combination, fit_combination
from qe_ray.calibration.conformal import fit_intervals
from qe_ray.calibration.features import Features, features_of
from qe_ray.calibration.fitted_metric import FittedMetric
from qe_ray.calibration.gains import gains_over_raw, listed
from qe_ray.calibration.partition import partition
from qe_ray.calibration.variants import BUCKETED, SCALE, Grid, bucket
from qe_ray.console import say
from qe_ray.errors import UserError
from qe_ray.evaluation.kernel import worth_compiling
from qe_ray.evaluation.tau import GroupTaus, HumanRanks
from qe_ray.tables.labels import numbered
from qe_ray.tables.languages import language
from qe_ray.tables.loaded import LoadedTable

TEMPERATURES = 2 ** np.arange(-1, 3.5, 0.5)  # in σ: from half to eightfold
_FOLDS = 5
_FOLDS_AT_ONCE = 2  # each fit holds its pairs of rows in memory
_DRAW = 1e-12  # means this close differ by rounding alone
_STEPS_FOR_A_ROW = 1500  # of the kernels, over all widths and temperatures
_NO_ORDERED_GROUP = (
    "no two rows share a language pair and doc_id yet differ in their human score, so there is nothing to "
    "rank. Give the translations of one segment one doc_id."
)


def trainable_languages(loaded: LoadedTable, wanted: Iterable[str] | None) -> list[str]:
    """The wanted target languages, or all that have something to rank. It needs no metric, so `run` asks early."""
    in_ordered_group = (HumanRanks(loaded.groups, loaded.human_merit).untied_pairs > 0)[loaded.groups]
    if not in_ordered_group.any():
        raise UserError(f"In {loaded.input.name}, {_NO_ORDERED_GROUP}")
    present = dict(loaded.targets.masks())
    usable = [code for code, rows in present.items() if in_ordered_group[rows].any()]
    if wanted is None:
        for code in sorted(present.keys() - set(usable)):
            say(f"Left out {code}: {_NO_ORDERED_GROUP}")
        return usable
    spellings = {language(spelling): spelling for spelling in wanted}
    codes = sorted(spellings)
    for code in codes:
        if code not in present:
            way_out = f"Add training rows in {code}, or leave that language out."
            if "-" in spellings[code]:
                way_out += " --languages takes target languages, not pairs."
            raise UserError(
                f"{loaded.input.name} has no human scores for the target language {code} (it has "
                f"{', '.join(present)}). {way_out}"
            )
        if code not in usable:
            raise UserError(f"For {code} in {loaded.input.name}, {_NO_ORDERED_GROUP}")
    return codes


def fit(loaded: LoadedTable, languages: Iterable[str] | None, grid: Grid, with_combination: bool) -> Calibration:
    """`loaded` has only rows with a human score. The combination reads all the columns that it can use."""
    codes = trainable_languages(loaded, languages or None)
    documents = numbered(loaded.doc_ids)
    # By doc_id alone, so that a source lies in one fold in all of its language pairs.
    folds = (np.random.default_rng(0).permutation(documents.max() + 1) % _FOLDS)[documents]
    masks = {code: rows for code, rows in loaded.targets.masks() if code in codes}
    used = np.any(list(masks.values()), 0)
    trainings = {code: _Training(loaded, rows, folds, grid, code) for code, rows in masks.items()}
    pooled = trainings[codes[0]] if len(codes) == 1 else _Training(loaded, used, folds, grid, "all languages")
    calibration = Calibration(
        {},
        Width(pooled.sigma, grid.ks[pooled.best], pooled.epsilons[pooled.best], training={"languages": codes}),
        [FittedMetric.of(metric) for metric in loaded.metrics],
        fit_intervals(loaded, used),
        human_lower_is_better=loaded.human_lower_is_better,
    )
    features = features_of(loaded, loaded.table.column_names) if with_combination else {}
    shared_by_fold = pooled.epsilons_by_fold
    for code, training in trainings.items():
        held_out = training.held_out_buckets(shared_by_fold)
        temperature, held_out["partition"] = training.temperature()
        in_language = {feature: values[masks[code]] for feature, values in features.items()}
        if combination := training.combination(in_language, np.ones(len(training.scores), bool)):
            calibration.combinations[code] = combination
            held_out |= training.held_out_combinations(in_language)
        elif with_combination:
            say(f"Fitted no combination for {code}: it needs translations of one source whose scores differ.")
        calibration.languages[code] = training.width(temperature, held_out)
    return calibration if calibration.combinations else calibration.without_combination()


@dataclass
class _Choice:
    """Candidates for one setting, with each one's τ_b in each group."""

    taus: GroupTaus
    measure: str

    def best(self, groups: np.ndarray | None = None) -> int:
        """The index of the best candidate on these groups, or on all. The first wins a draw."""
        among = self.taus if groups is None else self.taus.among(groups)
        means = np.nan_to_num(among.means()[self.measure], nan=-np.inf)
        return int(np.argmax(means >= means.max() - _DRAW))

    def best_by_fold(self, folds: np.ndarray) -> np.ndarray:
        """For each fold, the choice made without it."""
        return np.array([self.best(folds != fold) for fold in range(_FOLDS)])


class _Training:
    """The training rows of one target language, or of all, swept over the grid of widths."""

    def __init__(self, loaded: LoadedTable, rows: np.ndarray, folds: np.ndarray, grid: Grid, label: str) -> None:
        self.scores, self.sources = SCALE * loaded.metrics[0].merit[rows], loaded.required_sources[rows]
        if not np.ptp(self.scores):
            name = loaded.metrics[0].name
            raise UserError(f"{name} is the same in every row for {label}. There is nothing to calibrate.")
        self.sigmas = [float((SCALE * metric.merit[rows]).std()) for metric in loaded.metrics]
        self.sigma, self.ks = self.sigmas[0], grid.ks
        self.epsilons = [k * self.sigma for k in self.ks]
        self.systems = 1
        if loaded.has("tgt_system"):
            self.systems = int(numbered(loaded.pairs.codes[rows], loaded.systems.codes[rows]).max()) + 1
        self.compiled = worth_compiling(_STEPS_FOR_A_ROW * len(loaded))
        self.ranks = HumanRanks(loaded.groups[rows], loaded.human_merit[rows], self.compiled)
        self.row_folds = folds[rows]
        self.group_folds = self.row_folds[np.unique(self.ranks.groups, return_index=True)[1]]
        self.choice = _Choice(self.ranks.sweep(self.scores, self.epsilons), grid.measure)
        self.best = self.choice.best()

    @cached_property
    def epsilons_by_fold(self) -> np.ndarray:
        """For each fold, the ε that the other folds choose."""
        return np.array(self.epsilons)[self.choice.best_by_fold(self.group_folds)]

    def held_out_buckets(self, shared_by_fold: np.ndarray) -> dict[str, GroupTaus]:
        """Each group's τ_b in each bucketed variant, with an ε that was chosen without its fold."""
        epsilons = self.epsilons_by_fold[self.row_folds]
        variants = {mode: bucket(self.scores, epsilons, mode) for mode in BUCKETED}
        variants["shared"] = bucket(self.scores, shared_by_fold[self.row_folds])
        return {name: self.ranks.taus(values) for name, values in variants.items()}

    def temperature(self) -> tuple[float, GroupTaus]:
        """The best temperature, and each group's τ_b at the one that was chosen without its fold."""
        temperatures, ordered = TEMPERATURES * self.sigma, self.choice.taus.ordered
        tried = np.array([self._partitioned(self.scores, temperature).taus for temperature in temperatures])
        choice = _Choice(GroupTaus(tried, ordered), "tau_b_all")
        chosen = choice.best_by_fold(self.group_folds)[self.group_folds]
        return float(temperatures[choice.best()]), GroupTaus(tried[chosen, np.arange(len(chosen))], ordered)

    def combination(self, features: Features, rows: np.ndarray) -> Combination | None:
        """A combination that sees the human scores of these rows alone."""
        if not (features and rows.any()):
            return None
        features = {feature: values[rows] for feature, values in features.items()}
        return fit_combination(features, self.ranks.human[rows], self.sources[rows], self.systems, self.sigmas)

    def held_out_combinations(self, features: Features) -> dict[str, GroupTaus]:
        """Each fold is scored by a combination of the others, or keeps its raw scores if they allow none."""
        scores, temperatures = self.scores.copy(), np.full(len(self.scores), self.sigma)
        folds = [self.row_folds == fold for fold in range(_FOLDS)]
        with ThreadPoolExecutor(_FOLDS_AT_ONCE) as pool:
            combinations = list(pool.map(lambda held_out: self.combination(features, ~held_out), folds))
        for held_out, combination in zip(folds, combinations, strict=True):
            if combination:
                scores[held_out] = combination.scores(features, self.scores, self.sources)[held_out]
                temperatures[held_out] = combination.temperature
        return {"combined": self.ranks.taus(scores), "combined-partition": self._partitioned(scores, temperatures)}

    def width(self, temperature: float, held_out: dict[str, GroupTaus]) -> Width:
        swept = self.choice.taus
        training: dict[str, Any] = {
            "rows": len(self.scores),
            "groups": int(swept.ordered.sum()),
            "selected_by": self.choice.measure,
            "at_grid_edge": self.best == len(self.ks) - 1,
            "cross_validated": gains_over_raw(GroupTaus(swept.taus[0], swept.ordered), held_out),
            "curve": {"k": self.ks} | {measure: listed(means) for measure, means in swept.means().items()},
        }
        return Width(self.sigma, self.ks[self.best], self.epsilons[self.best], temperature, training)

    def _partitioned(self, scores: np.ndarray, temperature: float | np.ndarray) -> GroupTaus:
        return self.ranks.taus(partition(scores, self.sources, temperature, self.compiled))
