"""The measures of each metric on the rows of one language pair, and their average over language pairs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from qe_ray.evaluation.accuracy import chance_accuracy, pairwise_accuracy
from qe_ray.evaluation.resampling import bootstrap_sums
from qe_ray.evaluation.spa import SYSTEM_MEASURES, system_measures
from qe_ray.evaluation.tau import TAU_MEASURES, HumanRanks, ratio, tau_means
from qe_ray.tables.labels import Labels
from qe_ray.tables.numbers import average_ranks

CORRELATIONS = ("pearson", "spearman", "kendall")
MEASURES = (*TAU_MEASURES, *SYSTEM_MEASURES, "acc_eq", "acc_eq_calibrated", "acc_eq_chance", *CORRELATIONS)
WITH_INTERVALS = ("tau_b", "tau_b_all", "acc_eq")


@dataclass
class Cell:
    """One metric's results on one language pair."""

    counts: dict[str, int]
    measures: dict[str, float]  # NaN for one that these rows do not allow
    shares: np.ndarray  # each ordered group's part of tau_b_all
    replicates: dict[str, np.ndarray] = field(default_factory=dict)  # of the measures, from bootstrap samples
    threshold: float | None = None  # of acc_eq_calibrated


def measure_cells(
    ranks: HumanRanks, systems: Labels | None, metrics: Mapping[str, np.ndarray], seed: int, compiled: bool
) -> dict[str, Cell]:
    """A cell for each metric. Higher is better for the metrics and for the human scores in `ranks`."""
    of_systems = system_measures(ranks.groups, systems, ranks.human, list(metrics.values()))
    as_one_group = HumanRanks(np.zeros_like(ranks.groups), ranks.human, compiled)
    cells, terms = {}, []
    for (name, values), measures in zip(metrics.items(), of_systems, strict=True):
        taus, accuracy = ranks.taus(values), pairwise_accuracy(ranks.groups, ranks.human, values, compiled)
        right = accuracy.by_group if accuracy else np.full(len(taus.taus), np.nan)
        terms.append(np.column_stack([*taus.terms(), np.nan_to_num(right), ~np.isnan(right)]))
        measures |= {measure: float(value) for measure, value in _group_means(terms[-1].sum(0)).items()}
        measures |= correlations(as_one_group, values)
        measures["acc_eq_calibrated"] = accuracy.calibrated if accuracy else np.nan
        measures["acc_eq_chance"] = chance_accuracy(ranks)
        counts = {"rows": len(values), "groups": int(taus.ordered.sum())}
        shares = np.nan_to_num(taus.taus[taus.ordered]) / max(counts["groups"], 1)
        cells[name] = Cell(counts, measures, shares, threshold=accuracy.threshold if accuracy else None)
    replicates = np.split(bootstrap_sums(np.hstack(terms), seed), len(cells), axis=1)
    for cell, sums in zip(cells.values(), replicates, strict=True):
        cell.replicates = _group_means(sums.T)
    return cells


def correlations(as_one_group: HumanRanks, predictions: np.ndarray) -> dict[str, float]:
    """Over all rows, as the WMT quality estimation task reports them. All are NaN if either side is constant."""
    if not (np.ptp(as_one_group.human) and np.ptp(predictions)):
        return dict.fromkeys(CORRELATIONS, np.nan)
    return {
        "pearson": float(np.corrcoef(as_one_group.human, predictions)[0, 1]),
        "spearman": float(np.corrcoef(average_ranks(as_one_group.human), average_ranks(predictions))[0, 1]),
        "kendall": float(as_one_group.taus(predictions).taus[0]),
    }


def _group_means(sums: np.ndarray) -> dict[str, np.ndarray]:
    *tau_sums, right, compared = sums
    return tau_means(*tau_sums) | {"acc_eq": ratio(right, compared)}


def average_cell(cells: Sequence[Cell]) -> Cell:
    """The plain mean over the language pairs that have each measure."""
    counts = {name: sum(cell.counts[name] for cell in cells) for name in cells[0].counts}
    average = Cell(counts, {}, np.concatenate([cell.shares for cell in cells]))
    for measure in MEASURES:
        having = [cell for cell in cells if not np.isnan(cell.measures[measure])] or cells
        average.measures[measure] = float(np.mean([cell.measures[measure] for cell in having]))
        if measure in WITH_INTERVALS:
            average.replicates[measure] = np.mean([cell.replicates[measure] for cell in having], axis=0)
    return average
