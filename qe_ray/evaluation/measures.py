"""Every measure of every metric, for each language pair and on average."""

from __future__ import annotations

from dataclasses import dataclass, field
from itertools import combinations
from typing import Any

import numpy as np

from qe_ray.errors import UserError
from qe_ray.evaluation.accuracy import MOST_PAIRS, pairwise_accuracy
from qe_ray.evaluation.resampling import bootstrap_sums, interval, paired_p_values
from qe_ray.evaluation.spa import complete_groups, soft_pairwise_accuracies
from qe_ray.evaluation.tau import GroupTaus, HumanRanks, ratio
from qe_ray.formatting import counted
from qe_ray.tables.labels import Labels
from qe_ray.tables.loaded import LoadedTable

AVERAGE = "average"
MEASURES = ("tau_b", "tau_b_all", "coverage", "spa", "acc_eq", "acc_eq_calibrated")
WITH_INTERVALS = ("tau_b", "tau_b_all", "acc_eq")
NO_ORDERED_GROUP = (
    "no two rows share a language pair and doc_id yet differ in their human score, so there is nothing to "
    "rank. Give the translations of one segment one doc_id."
)

Row = dict[str, Any]


@dataclass
class Evaluation:
    rows: list[Row] = field(default_factory=list)  # metric, pair, by, the measures, intervals and p-values
    notes: list[str] = field(default_factory=list)

    def nested(self) -> dict[str, dict[str, Row]]:
        """{metric: {pair: measures}}, with the slices of `--by` under "by"."""
        result: dict[str, dict[str, Row]] = {}
        for row in self.rows:
            cell = {key: value for key, value in row.items() if key not in ("metric", "pair", "by")}
            if row["by"] is None:
                result.setdefault(row["metric"], {})[row["pair"]] = cell
            else:
                result[row["metric"]][row["pair"]].setdefault("by", {})[row["by"]] = cell
        return result


@dataclass
class _Cell:
    """One metric on one language pair."""

    counts: dict[str, int]
    measures: dict[str, float]
    replicates: dict[str, np.ndarray]
    shares: np.ndarray  # each group's part of tau_b_all
    threshold: float | None = None


def human_ranks(loaded: LoadedTable) -> HumanRanks:
    ranks = HumanRanks(loaded.groups, loaded.human)
    if not ranks.untied_pairs.any():
        raise UserError(f"In {loaded.input.name}, {NO_ORDERED_GROUP}")
    return ranks


def tau_terms(found: GroupTaus) -> np.ndarray:
    """(groups, 3): τ_b or 0, whether it is defined, and whether the humans order the group."""
    return np.column_stack([np.nan_to_num(found.taus), ~np.isnan(found.taus), found.ordered])


def evaluate_metrics(loaded: LoadedTable, by: str | None = None) -> Evaluation:
    """`loaded` has only rows with a human score."""
    human_ranks(loaded)
    metrics = {metric.name: metric.values for metric in loaded.metrics}
    systems = loaded.systems if loaded.has("tgt_system") else None
    evaluation = Evaluation(notes=_mixed_sources(loaded))
    for value, in_slice in loaded.slices(by):
        cells = {}
        for seed, (pair, in_pair) in enumerate(loaded.pairs.masks()):
            if len(rows := np.flatnonzero(in_slice & in_pair)):
                own = {name: values[rows] for name, values in metrics.items()}
                cells[pair] = _measure(
                    loaded.groups[rows], loaded.human[rows], systems and systems.take(rows), own, seed
                )
                evaluation.notes += _explain_gaps(pair, cells[pair], systems is not None) if value is None else []
        cells[AVERAGE] = {name: _average([cell[name] for cell in cells.values()]) for name in metrics}
        for pair, by_metric in cells.items():
            evaluation.rows += _rows(pair, value, by_metric)
    return evaluation


def _measure(
    groups: np.ndarray, human: np.ndarray, systems: Labels | None, metrics: dict[str, np.ndarray], seed: int
) -> dict[str, _Cell]:
    ranks = HumanRanks(groups, human)
    complete = complete_groups(groups, systems) if systems else None
    spas = (
        [np.nan] * len(metrics)
        if complete is None
        else soft_pairwise_accuracies(complete, human, list(metrics.values()))
    )
    cells, terms = {}, []
    for (name, values), spa in zip(metrics.items(), spas, strict=True):
        found, accuracy = ranks.taus(values), pairwise_accuracy(groups, human, values)
        right = accuracy.by_group if accuracy else np.full(len(found.taus), np.nan)
        terms.append(np.column_stack([tau_terms(found), np.nan_to_num(right), ~np.isnan(right)]))
        others: dict[str, Any] = {
            "coverage": found.coverage(),
            "spa": spa,
            "acc_eq_calibrated": accuracy.calibrated if accuracy else np.nan,
        }
        measures = {key: float(value) for key, value in (_from_sums(terms[-1].sum(0)) | others).items()}
        counts = {"rows": len(groups), "groups": int(found.ordered.sum())}
        shares = terms[-1][found.ordered, 0] / max(counts["groups"], 1)
        cells[name] = _Cell(counts, measures, {}, shares, accuracy.threshold if accuracy else None)
    replicates = np.split(bootstrap_sums(np.hstack(terms), seed), len(cells), axis=1)
    for cell, sums in zip(cells.values(), replicates, strict=True):
        cell.replicates = _from_sums(sums.T)
    return cells


def _from_sums(sums: np.ndarray) -> dict[str, np.ndarray]:
    taus, defined, ordered, right, compared = sums
    return {"tau_b": ratio(taus, defined), "tau_b_all": ratio(taus, ordered), "acc_eq": ratio(right, compared)}


def _average(cells: list[_Cell]) -> _Cell:
    """The plain mean over the language pairs that have the measure."""

    def mean(measure: str, pick: Any) -> Any:
        present = [pick(cell)[measure] for cell in cells if not np.isnan(cell.measures[measure])]
        return np.mean(present, axis=0) if present else np.array(np.nan)

    return _Cell(
        {name: sum(cell.counts[name] for cell in cells) for name in cells[0].counts},
        {measure: float(mean(measure, lambda cell: cell.measures)) for measure in MEASURES},
        {measure: mean(measure, lambda cell: cell.replicates) for measure in WITH_INTERVALS},
        np.concatenate([cell.shares for cell in cells]),
    )


def _rows(pair: str, by: str | None, cells: dict[str, _Cell]) -> list[Row]:
    p_values: dict[str, dict[str, float]] = {name: {} for name in cells}
    if rivals := list(combinations(cells, 2)):
        differences = np.column_stack([cells[first].shares - cells[second].shares for first, second in rivals])
        for (first, second), p_value in zip(rivals, paired_p_values(differences).tolist(), strict=True):
            p_values[first][second] = p_values[second][first] = p_value
    return [
        {"metric": name, "pair": pair, "by": by, **cell.counts}
        | {measure: None if np.isnan(cell.measures[measure]) else cell.measures[measure] for measure in MEASURES}
        | {"acc_eq_threshold": cell.threshold}
        | {f"{measure}_interval": interval(cell.replicates[measure]) for measure in WITH_INTERVALS}
        | ({"p_values": p_values[name]} if rivals else {})
        for name, cell in cells.items()
    ]


def _explain_gaps(pair: str, cells: dict[str, _Cell], has_systems: bool) -> list[str]:
    first = next(iter(cells.values()))
    if not first.counts["groups"]:
        return [f"{pair} has no tau_b and is left out of its average: {NO_ORDERED_GROUP}"]
    notes = [
        f"{name} has no tau_b on {pair}: it ties all the rows of every group."
        for name, cell in cells.items()
        if np.isnan(cell.measures["tau_b"])
    ]
    if np.isnan(first.measures["spa"]):
        lack = "two or more systems and a doc_id that all of them translated" if has_systems else "a tgt_system column"
        notes.append(f"{pair} has no spa, which needs {lack}.")
    if np.isnan(first.measures["acc_eq"]):
        notes.append(f"{pair} has no acc_eq: its groups hold over {MOST_PAIRS:,} pairs of rows. Use --by to split it.")
    return notes


def _mixed_sources(loaded: LoadedTable) -> list[str]:
    groups_of_sources = loaded.groups[np.unique(loaded.required_sources, return_index=True)[1]]
    if not (mixed := int((np.bincount(groups_of_sources) > 1).sum())):
        return []
    return [
        f"{mixed:,} of {counted(loaded.groups.max() + 1, 'doc_id')} hold several different sources. The official "
        "measure then ranks translations of different sentences against each other."
    ]
