"""Tuning ε and the partition's temperature on training labels, and estimating honestly what they gain."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from qe_ray.calibration.calibration import Calibration, Width
from qe_ray.calibration.conformal import fit_intervals
from qe_ray.calibration.partition import partition
from qe_ray.calibration.variants import SCALE, bucket
from qe_ray.console import say
from qe_ray.errors import UserError
from qe_ray.evaluation.measures import NO_ORDERED_GROUP, human_ranks, tau_terms
from qe_ray.evaluation.resampling import bootstrap_sums, interval
from qe_ray.evaluation.tau import GroupTaus, HumanRanks, ratio
from qe_ray.options import Grid
from qe_ray.tables.labels import language
from qe_ray.tables.loaded import LoadedTable

TEMPERATURES = 2 ** np.arange(-1, 3.5, 0.5)  # in σ: from half to eightfold
_FOLDS = 5
_DRAW = 1e-12  # means this close differ by rounding alone


def trainable_languages(loaded: LoadedTable, wanted: Iterable[str] | None) -> list[str]:
    """Those wanted, or all that have something to rank. Needs no metric, so it can run before scoring."""
    ranks = human_ranks(loaded)
    in_ordered_group = (ranks.untied_pairs > 0)[loaded.groups]
    present = dict(loaded.targets.masks())
    usable = [code for code, rows in present.items() if in_ordered_group[rows].any()]
    if wanted is None:
        for code in sorted(present.keys() - set(usable)):
            say(f"Left out {code}: {NO_ORDERED_GROUP}")
        return usable
    codes = sorted({language(code) for code in wanted})
    for code in codes:
        if code not in present:
            raise UserError(
                f"{loaded.input.name} has no human scores for the target language {code} (it has "
                f"{', '.join(present)}). Add training rows in {code}, or leave that language out of the job. "
                "--languages takes target languages, not pairs."
            )
        if code not in usable:
            raise UserError(f"For {code} in {loaded.input.name}, {NO_ORDERED_GROUP}")
    return codes


def fit(loaded: LoadedTable, languages: Iterable[str] | None, grid: Grid) -> Calibration:
    """`loaded` has only rows with a human score."""
    codes = trainable_languages(loaded, languages)
    masks = {code: rows for code, rows in loaded.targets.masks() if code in codes}
    documents = loaded.labels("doc_id").codes
    folds = (np.random.default_rng(0).permutation(documents.max() + 1) % _FOLDS)[documents]
    sweeps = {code: _Sweep(loaded, rows, folds, grid, code) for code, rows in masks.items()}
    pooled = (
        sweeps[codes[0]] if len(codes) == 1 else _Sweep(loaded, np.any(list(masks.values()), 0), folds, grid, "all")
    )
    shared_by_fold = pooled.epsilons_by_fold()
    return Calibration(
        {code: sweep.width(shared_by_fold) for code, sweep in sweeps.items()},
        Width(pooled.sigma, pooled.ks[pooled.best], pooled.epsilons[pooled.best], training={"languages": codes}),
        loaded.metric.signature,
        fit_intervals(loaded, np.any(list(masks.values()), 0)),
        None if loaded.metric.file else loaded.metric.name,
    )


def first_best(values: np.ndarray) -> int:
    known = np.nan_to_num(values, nan=-np.inf)
    return int(np.argmax(known >= known.max() - _DRAW))


@dataclass
class _Choice:
    """Candidates for one setting, with each one's τ_b in each group."""

    taus: GroupTaus
    measure: str

    def best(self, groups: np.ndarray | None = None) -> int:
        among = self.taus if groups is None else self.taus.among(groups)
        return first_best(getattr(among, self.measure)())

    def best_by_fold(self, folds: np.ndarray) -> np.ndarray:
        """For each fold, the choice made without it."""
        return np.array([self.best(folds != fold) for fold in range(_FOLDS)])


class _Sweep:
    def __init__(self, loaded: LoadedTable, rows: np.ndarray, folds: np.ndarray, grid: Grid, label: str) -> None:
        self.scores, self.sources, self.row_folds = (
            SCALE * loaded.metric.values[rows],
            loaded.required_sources[rows],
            folds[rows],
        )
        if not np.ptp(self.scores):
            raise UserError(
                f"{loaded.metric.name} is the same in every row for {label}. There is nothing to calibrate."
            )
        self.sigma, self.ks = float(self.scores.std()), grid.ks
        self.epsilons = [k * self.sigma for k in self.ks]
        self.ranks = HumanRanks(loaded.groups[rows], loaded.human[rows])
        self.folds = self.row_folds[np.unique(self.ranks.groups, return_index=True)[1]]
        self.choice = _Choice(self.ranks.sweep(self.scores, self.epsilons), grid.measure)
        self.best = self.choice.best()

    def epsilons_by_fold(self) -> np.ndarray:
        return np.array(self.epsilons)[self.choice.best_by_fold(self.folds)]

    def width(self, shared_by_fold: np.ndarray) -> Width:
        temperatures = TEMPERATURES * self.sigma
        tried = [self.ranks.taus(partition(self.scores, self.sources, value)) for value in temperatures]
        partitions = _Choice(GroupTaus(np.array([found.taus for found in tried]), tried[0].ordered), "tau_b_all")
        own = self.epsilons_by_fold()[self.row_folds]
        held_out = {mode: self.ranks.taus(bucket(self.scores, own, mode)) for mode in ("round", "floor", "ceil")}
        held_out["shared"] = self.ranks.taus(bucket(self.scores, shared_by_fold[self.row_folds]))
        chosen = partitions.best_by_fold(self.folds)[self.folds]
        held_out["partition"] = GroupTaus(partitions.taus.taus[chosen, np.arange(len(chosen))], tried[0].ordered)
        swept = self.choice.taus
        training = {
            "rows": len(self.scores),
            "groups": int(swept.ordered.sum()),
            "selected_by": self.choice.measure,
            "at_grid_edge": self.best == len(self.ks) - 1,
            "cross_validated": _gains(GroupTaus(swept.taus[0], swept.ordered), held_out),
            "curve": {"k": self.ks}
            | {name: _listed(getattr(swept, name)()) for name in ("tau_b", "tau_b_all", "coverage")},
        }
        temperature = float(temperatures[partitions.best()])
        return Width(self.sigma, self.ks[self.best], self.epsilons[self.best], temperature, training)


def _gains(raw: GroupTaus, variants: dict[str, GroupTaus]) -> dict[str, dict[str, Any]]:
    terms = np.hstack([tau_terms(found) for found in (raw, *variants.values())])
    sums = np.vstack([terms.sum(0), bootstrap_sums(terms)]).reshape(-1, len(variants) + 1, 3)  # row 0: as observed
    gains: dict[str, dict[str, Any]] = {}
    for index, (name, found) in enumerate(variants.items(), 1):
        gains[name] = {"coverage": _listed([found.coverage()])[0]}
        for measure, denominator in (("tau_b", 1), ("tau_b_all", 2)):
            means = ratio(sums[..., 0], sums[..., denominator])
            gain = means[:, index] - means[:, 0]
            gains[name] |= {f"{measure}_gain": _listed(gain[:1])[0], f"{measure}_gain_interval": interval(gain[1:])}
    return gains


def _listed(values: Sequence[Any] | np.ndarray) -> list[float | None]:
    return [None if np.isnan(value) else float(value) for value in values]
