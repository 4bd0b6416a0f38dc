"""How sure the order of the systems is: intervals, paired tests, clusters and differences from a baseline."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
import pyarrow as pa

from qe_ray.decisions.comparison_tables import ALPHA, MetricLabel
from qe_ray.decisions.ranking import Ranking, score_of_sums
from qe_ray.evaluation.corpus import corpus_p_values
from qe_ray.evaluation.resampling import bootstrap_sums, interval, paired_p_values
from qe_ray.tables.metrics import DEFAULT_METRIC
from qe_ray.tables.text_flags import FLAGS

_SYSTEM_COLUMNS = ("system", "cluster", "sources", "mean", "low", "high", "metric", "short_name", "not_ranked", "rows")
_TEST_COLUMNS = ("system", "against", "sources", "difference", "wins", "ties", "losses", "p_value", "metric")


@dataclass(frozen=True)
class Comparison:
    """What `compare` returns. docs/compare.md explains the columns."""

    systems: pa.Table  # a row for each metric, language pair and system; the best system first
    tests: pa.Table  # a row for each two of those systems
    against_baseline: pa.Table | None  # a row for each system that was tested against the baseline
    baselines: dict[str, str]  # the baseline system of each language pair that has one
    metrics: list[MetricLabel]


def compare_rankings(rankings: Sequence[Ranking], baselines: dict[str, str]) -> Comparison:
    systems, tests, baseline_tests = [], [], []
    for ranking in rankings:
        place = {"pair": pl.lit(ranking.pair), "by": pl.lit(ranking.by, pl.String)}
        place["metric"] = pl.lit(ranking.metric.name)
        tests.append(_tests(ranking).with_columns(**place))
        systems.append(_with_clusters_and_intervals(ranking, tests[-1]).with_columns(**place))
        if baseline := baselines.get(ranking.pair):
            baseline_tests.append(_against_baseline(ranking, tests[-1], baseline))
    names = dict.fromkeys(ranking.metric.name for ranking in rankings)
    return Comparison(
        pl.concat(systems).select("pair", "by", *_SYSTEM_COLUMNS, *FLAGS).cast({pl.UInt32: pl.Int64}).to_arrow(),
        pl.concat(tests).select("pair", "by", *_TEST_COLUMNS).to_arrow(),
        _corrected(pl.concat(baseline_tests)).to_arrow() if baselines else None,
        baselines,
        [label_of([ranking for ranking in rankings if ranking.metric.name == name]) for name in names],
    )


def _tests(ranking: Ranking) -> pl.DataFrame:
    """The paired test of each two systems. `above` and `below` are their places in the ranking."""
    above, below = np.triu_indices(len(ranking.systems), 1)
    by_system = np.ascontiguousarray(ranking.scores.T)
    gaps = np.empty((len(ranking.scores), len(above)), order="F")  # NaN where either system lacks the source
    for test in range(len(above)):
        gaps[:, test] = by_system[above[test]] - by_system[below[test]]
    wins, ties, losses = (gaps > 0).sum(0), (gaps == 0).sum(0), (gaps < 0).sum(0)
    if ranking.metric.lower_is_better:
        wins, losses = losses, wins
    shared = wins + ties + losses
    if ranking.is_corpus_level:
        differences, p_values = _corpus_tests(ranking, np.column_stack([above, below]))
    else:
        gaps[np.isnan(gaps)] = 0
        differences, p_values = gaps.sum(0) / np.maximum(shared, 1), paired_p_values(gaps)
    names = ranking.standings["system"]
    rivals = {"above": above, "below": below, "system": names[above], "against": names[below], "sources": shared}
    results = {"difference": differences, "wins": wins, "ties": ties, "losses": losses, "p_value": p_values}
    tests = pl.DataFrame(rivals | results)
    return tests.with_columns(pl.when(pl.col("sources") > 0).then(pl.col("difference", "p_value")))


def _corpus_tests(ranking: Ranking, rivals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The differences and their p-values. Rivals that share the same sources are tested on one set of draws."""
    present = ~np.isnan(ranking.scores)
    by_shared_sources = defaultdict(list)
    for index, (above, below) in enumerate(rivals):
        by_shared_sources[(present[:, above] & present[:, below]).tobytes()].append(index)
    differences, p_values = np.zeros(len(rivals)), np.ones(len(rivals))
    for mask, indices in by_shared_sources.items():
        if (sources := np.frombuffer(mask, bool)).any():
            places, renumbered = np.unique(rivals[indices], return_inverse=True)
            upper, lower = renumbered.reshape(-1, 2).T
            counts = ranking.summands[np.ix_(sources, places)]
            scores = score_of_sums(counts.sum(0))
            differences[indices] = scores[upper] - scores[lower]
            p_values[indices] = corpus_p_values(counts, list(zip(upper, lower, strict=True)))
    return differences, p_values


def _with_clusters_and_intervals(ranking: Ranking, tests: pl.DataFrame) -> pl.DataFrame:
    """As at WMT, a new cluster starts where every system above significantly beats every system below."""
    is_clear_win = ((pl.col("p_value") < ALPHA) & _is_gain(ranking)).fill_null(False)
    unsettled = tests.filter(~is_clear_win, pl.col("below") < ranking.ranked_count).select("above", "below").rows()
    places, summands = range(len(ranking.systems)), ranking.summands
    starts_a_cluster = [not any(above < place <= below for above, below in unsettled) for place in places]
    replicates = score_of_sums(bootstrap_sums(summands.reshape(len(summands), -1)).reshape(-1, *summands.shape[1:]))
    bounds = pl.Series([interval(replicates[:, place]) for place in places], dtype=pl.List(pl.Float64))
    return ranking.standings.with_columns(
        cluster=pl.when(pl.col("not_ranked").is_null()).then(np.cumsum(starts_a_cluster)),
        low=pl.when(pl.col("sources") > 1).then(bounds.list.first()),
        high=pl.when(pl.col("sources") > 1).then(bounds.list.last()),
    )


def _is_gain(ranking: Ranking) -> pl.Expr:
    return pl.col("difference") < 0 if ranking.metric.lower_is_better else pl.col("difference") > 0


def _against_baseline(ranking: Ranking, tests: pl.DataFrame, baseline: str) -> pl.DataFrame:
    """Each ranked system's test against the baseline, before the correction for the number of tests."""
    turned = tests.with_columns(system="against", against="system", difference=-pl.col("difference"))
    is_ranked = pl.col("system").is_in(ranking.systems[: ranking.ranked_count])
    verdict = pl.when(_is_gain(ranking)).then(pl.lit("better")).otherwise(pl.lit("worse"))
    chosen = pl.concat([tests, turned]).filter(is_ranked, pl.col("sources") > 0, against=baseline)
    columns = ("pair", "by", "metric", "system", "baseline", "difference", "p_value")
    return chosen.rename({"against": "baseline"}).select(*columns, verdict=verdict)


def _corrected(tests: pl.DataFrame) -> pl.DataFrame:
    """Holm's correction, over all the systems and metrics of one language pair: the tests of one printed table."""
    tests_left = pl.len() - pl.int_range(pl.len())
    corrected = (pl.col("p_value") * tests_left).cum_max().clip(upper_bound=1).over("pair", "by", order_by="p_value")
    return tests.with_columns(verdict=pl.when(corrected < ALPHA).then("verdict"), p_corrected=corrected)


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
