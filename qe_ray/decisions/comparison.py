"""How sure the order of the systems is: intervals, paired tests, clusters and differences from a baseline."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from qe_ray.decisions.comparison_tables import ALPHA, MetricLabel
from qe_ray.decisions.ranking import Ranking, score_of_sums
from qe_ray.evaluation.corpus import corpus_p_values
from qe_ray.evaluation.resampling import bootstrap_sums, interval, paired_p_values
from qe_ray.tables.metrics import DEFAULT_METRIC
from qe_ray.tables.text_flags import FLAGS

Row = dict[str, Any]


@dataclass(frozen=True)
class Comparison:
    """What `compare` returns. docs/compare.md explains the columns."""

    systems: pa.Table  # a row for each metric, language pair and system; the best system first
    tests: pa.Table  # a row for each two of those systems
    against_baseline: pa.Table | None  # a row for each system that was tested against the baseline
    baselines: dict[str, str]  # the baseline system of each language pair that has one
    metrics: list[MetricLabel]


def compare_rankings(rankings: Sequence[Ranking], baselines: dict[str, str]) -> Comparison:
    systems: list[Row] = []
    tests: list[Row] = []
    baseline_tests: list[Row] = []
    labels = _labels(rankings)
    for ranking in rankings:
        metric, paired = labels[ranking.metric.name], _tests(ranking)
        tests += paired.values()
        systems += _systems(ranking, metric, paired)
        if baselines.get(ranking.pair) in ranking.systems:
            baseline_tests += _against_baseline(ranking, metric, paired, baselines[ranking.pair])
    against_baseline = _corrected(baseline_tests) if baselines else None
    return Comparison(
        pa.Table.from_pylist(systems), pa.Table.from_pylist(tests), against_baseline, baselines, list(labels.values())
    )


def _tests(ranking: Ranking) -> dict[tuple[int, int], Row]:
    """The paired test of each two systems, by their places in the ranking, the higher first."""
    systems, metric = ranking.systems, ranking.metric
    rivals = list(combinations(range(len(systems)), 2))
    if not rivals:
        return {}
    by_system = np.ascontiguousarray(ranking.scores.T)
    gaps = np.empty((len(by_system[0]), len(rivals)), order="F")  # NaN where either system lacks the source
    for index, (above, below) in enumerate(rivals):
        gaps[:, index] = by_system[above] - by_system[below]
    wins, ties, losses = (gaps > 0).sum(0), (gaps == 0).sum(0), (gaps < 0).sum(0)
    if metric.lower_is_better:
        wins, losses = losses, wins
    shared = wins + ties + losses
    if ranking.is_corpus_level:
        differences, p_values = _corpus_tests(ranking, rivals)
    else:
        gaps[np.isnan(gaps)] = 0
        differences, p_values = gaps.sum(0) / np.maximum(shared, 1), paired_p_values(gaps)
    return {
        (above, below): {
            "pair": ranking.pair,
            "by": ranking.by,
            "system": systems[above],
            "against": systems[below],
            "sources": int(shared[index]),
            "difference": float(differences[index]) if shared[index] else None,
            "wins": int(wins[index]),
            "ties": int(ties[index]),
            "losses": int(losses[index]),
            "p_value": float(p_values[index]) if shared[index] else None,
            "metric": metric.name,
        }
        for index, (above, below) in enumerate(rivals)
    }


def _corpus_tests(ranking: Ranking, rivals: list[tuple[int, int]]) -> tuple[np.ndarray, np.ndarray]:
    """The differences and their p-values. Rivals that share the same sources are tested on one set of draws."""
    present = ~np.isnan(ranking.scores)
    by_shared_sources = defaultdict(list)
    for index, (above, below) in enumerate(rivals):
        by_shared_sources[(present[:, above] & present[:, below]).tobytes()].append(index)
    differences, p_values = np.zeros(len(rivals)), np.ones(len(rivals))
    for mask, indices in by_shared_sources.items():
        if (sources := np.frombuffer(mask, bool)).any():
            places, renumbered = np.unique(np.array(rivals)[indices], return_inverse=True)
            upper, lower = renumbered.reshape(-1, 2).T
            counts = ranking.summands[np.ix_(sources, places)]
            scores = score_of_sums(counts.sum(0))
            differences[indices] = scores[upper] - scores[lower]
            p_values[indices] = corpus_p_values(counts, list(zip(upper, lower, strict=True)))
    return differences, p_values


def _systems(ranking: Ranking, metric: MetricLabel, tests: dict[tuple[int, int], Row]) -> Iterator[Row]:
    """As at WMT, a new cluster starts where every system above significantly beats every system below."""
    ranked = ranking.ranked_count
    unsettled = [places for places, test in tests.items() if places[1] < ranked and not _is_clear_win(test, metric)]
    summands = ranking.summands
    replicates = score_of_sums(bootstrap_sums(summands.reshape(len(summands), -1)).reshape(-1, *summands.shape[1:]))
    cluster = 0
    for place, standing in enumerate(ranking.standings.iter_rows(named=True)):
        if not any(above < place <= below for above, below in unsettled):
            cluster += 1
        bounds = interval(replicates[:, place]) if standing["sources"] > 1 else None
        low, high = bounds or (None, None)
        yield {
            "pair": ranking.pair,
            "by": ranking.by,
            "system": standing["system"],
            "cluster": cluster if place < ranked else None,
            "sources": standing["sources"],
            "mean": standing["mean"],
            "low": low,
            "high": high,
            "metric": ranking.metric.name,
            **{column: standing[column] for column in ("short_name", "not_ranked", "rows", *FLAGS)},
        }


def _is_clear_win(test: Row, metric: MetricLabel) -> bool:
    return bool(test["sources"]) and test["p_value"] < ALPHA and metric.verdict(test["difference"]) == "better"


def _against_baseline(
    ranking: Ranking, metric: MetricLabel, tests: dict[tuple[int, int], Row], baseline: str
) -> Iterator[Row]:
    """Each ranked system's test against the baseline, before the correction for the number of tests."""
    baseline_place = ranking.systems.index(baseline)
    for place, (system, not_ranked) in enumerate(ranking.standings.select("system", "not_ranked").rows()):
        if place == baseline_place or not_ranked:
            continue
        test = tests[min(place, baseline_place), max(place, baseline_place)]
        if test["sources"]:
            difference = test["difference"] if place < baseline_place else -test["difference"]
            verdict = metric.verdict(difference)
            yield test | {"system": system, "baseline": baseline, "difference": difference, "verdict": verdict}


def _corrected(tests: list[Row]) -> pa.Table:
    """Holm's correction, over all the systems and metrics of one language pair: the tests of one printed table."""
    names = dict.fromkeys(("pair", "by", "metric", "system", "baseline"), pl.String)
    schema = names | {"difference": pl.Float64, "p_value": pl.Float64, "verdict": pl.String}
    tests_left = pl.len() - pl.int_range(pl.len())
    corrected = (pl.col("p_value") * tests_left).cum_max().clip(upper_bound=1).over("pair", "by", order_by="p_value")
    table = pl.DataFrame(tests, schema).with_columns(p_corrected=corrected)
    return table.with_columns(verdict=pl.when(pl.col("p_corrected") < ALPHA).then("verdict")).to_arrow()


def _labels(rankings: Sequence[Ranking]) -> dict[str, MetricLabel]:
    by_metric = defaultdict(list)
    for ranking in rankings:
        by_metric[ranking.metric.name].append(ranking)
    return {name: label_of(metric_rankings) for name, metric_rankings in by_metric.items()}


def label_of(rankings: Sequence[Ranking]) -> MetricLabel:
    """How tables show the one metric of these rankings."""
    metric, is_corpus_level = rankings[0].metric, rankings[0].is_corpus_level
    title = metric.name
    if metric.signature and metric.name == DEFAULT_METRIC:  # a name that says nothing in a paper
        title = metric.signature.model.rstrip("/").rpartition("/")[2]
    largest = max(np.abs(ranking.standings["mean"].to_numpy()).max() for ranking in rankings if ranking.by is None)
    decimals = 2 if is_corpus_level or largest >= 10 else 4
    signature = str(metric.signature) if metric.signature else None
    return MetricLabel(metric.name, title, metric.lower_is_better, is_corpus_level, decimals, signature)
