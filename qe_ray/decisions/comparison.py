"""Which system is better, and how sure that is."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import pyarrow as pa

from qe_ray.console import say
from qe_ray.errors import UserError
from qe_ray.evaluation.resampling import bootstrap_sums, interval, paired_p_values
from qe_ray.evaluation.tau import ratio
from qe_ray.tables.loaded import LoadedTable

ALPHA = 0.05
MOST_SYSTEMS = 100


@dataclass(frozen=True)
class Comparison:
    systems: pa.Table  # pair, by, system, cluster, sources, mean, low, high; best first
    tests: pa.Table  # pair, by, system, against, sources, difference, wins, ties, losses, p_value


@dataclass(frozen=True)
class SystemMatrix:
    """Sources down, systems across, the best first."""

    systems: list[str]
    scores: np.ndarray  # NaN where a system lacks a source; the mean where it has it twice
    rows: np.ndarray  # a row of the table for each cell


def system_matrix(loaded: LoadedTable, rows: np.ndarray, values: np.ndarray) -> SystemMatrix:
    labels = loaded.systems
    sources, down = np.unique(loaded.required_sources[rows], return_inverse=True)
    codes, across = np.unique(labels.codes[rows], return_inverse=True)
    if len(codes) > MOST_SYSTEMS:
        raise UserError(f"{loaded.input.name} has {len(codes)} systems; at most {MOST_SYSTEMS} can be compared.")
    cells, shape = down * len(codes) + across, (len(sources), len(codes))
    totals, counts = (np.bincount(cells, weights, shape[0] * shape[1]) for weights in (values[rows], None))
    scores, some_row = ratio(totals, counts).reshape(shape), np.zeros(counts.size, np.int64)
    some_row[cells] = np.flatnonzero(rows)
    # Against the others on the same sources, so that no system gains by leaving out the hard ones.
    lead = np.nanmean(scores - np.nanmean(scores, 1, keepdims=True), 0)
    order = np.lexsort((-np.nanmean(scores, 0), -lead))
    return SystemMatrix(
        [labels.names[code] for code in codes[order]], scores[:, order], some_row.reshape(shape)[:, order]
    )


def compare_systems(loaded: LoadedTable, by: str | None) -> Comparison:
    systems, tests = [], []
    for value, in_slice in loaded.slices(by):
        for pair, in_pair in loaded.pairs.masks():
            if (rows := in_slice & in_pair).any():
                matrix, place = system_matrix(loaded, rows, loaded.metric.values), {"pair": pair, "by": value}
                if value is None and np.isnan(matrix.scores).any():
                    say(
                        f"{pair}: some systems lack some sources, so means do not compare. Go by the paired differences"
                    )
                found = _tests(matrix)
                tests += [place | test for test in found]
                systems += [place | mean for mean in _means(matrix, found)]
    if not tests:
        raise UserError(f"{loaded.input.name} has only one system in each language pair. There is nothing to compare.")
    return Comparison(pa.Table.from_pylist(systems), pa.Table.from_pylist(tests))


def _tests(matrix: SystemMatrix) -> list[dict[str, Any]]:
    rivals = list(combinations(range(len(matrix.systems)), 2))
    first, second = np.array(rivals, np.int64).reshape(-1, 2).T
    differences = matrix.scores[:, first] - matrix.scores[:, second]
    wins, ties, losses = (differences > 0).sum(0), (differences == 0).sum(0), (differences < 0).sum(0)
    shared = wins + ties + losses
    np.nan_to_num(differences, copy=False)
    totals, p_values = differences.sum(0), paired_p_values(differences)
    return [
        {"system": matrix.systems[above], "against": matrix.systems[below], "sources": int(shared[at])}
        | {"difference": float(totals[at] / shared[at]) if shared[at] else None}
        | {"wins": int(wins[at]), "ties": int(ties[at]), "losses": int(losses[at])}
        | {"p_value": float(p_values[at]) if shared[at] else None}
        for at, (above, below) in enumerate(rivals)
    ]


def _means(matrix: SystemMatrix, tests: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """As at WMT, a new cluster starts where every system above significantly beats every system below."""
    names, present = matrix.systems, ~np.isnan(matrix.scores)
    unsettled = [
        (names.index(test["system"]), names.index(test["against"]))
        for test in tests
        if not (test["sources"] and test["difference"] > 0 and test["p_value"] < ALPHA)
    ]
    replicates = ratio(*np.split(bootstrap_sums(np.hstack([np.nan_to_num(matrix.scores), present])), 2, axis=1))
    rows, cluster = [], 0
    for rank, name in enumerate(names):
        cluster += not any(above < rank <= below for above, below in unsettled)
        sources = int(present[:, rank].sum())
        low, high = (interval(replicates[:, rank]) if sources > 1 else None) or (None, None)
        counts = {"system": name, "cluster": cluster, "sources": sources}
        rows.append(counts | {"mean": float(np.nanmean(matrix.scores[:, rank])), "low": low, "high": high})
    return rows
