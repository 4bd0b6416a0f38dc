"""The page of `qe-ray compare`: which system is better, and at what."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
import polars as pl

from qe_ray.decisions import comparison_tables as tables
from qe_ray.decisions.comparison import Comparison
from qe_ray.decisions.comparison_tables import ALPHA, MetricLabel
from qe_ray.decisions.ranking import Ranking, score_of_sums
from qe_ray.formatting import p_value
from qe_ray.options import QUALITY_BANDS
from qe_ray.report import charts, markup
from qe_ray.report.page import Cell, Section, Verdict, facts, write_page
from qe_ray.report.spans import OTHER_SEVERITY, SEVERITIES, Annotations
from qe_ray.tables.loaded import LoadedTable
from qe_ray.tables.locations import Location

_SEGMENTS = 5  # in each direction
_QUARTILES = (0.25, 0.5, 0.75)


def write_report(
    target: Location,
    loaded: LoadedTable,
    rankings: Sequence[Ranking],
    comparison: Comparison,
    bands: Sequence[float] | None,
    rivals: Mapping[str, Sequence[str]],
) -> None:
    """`rivals` names the two systems to show side by side in each language pair."""
    metric = comparison.metrics[0]  # which all sections but the first describe
    by_pair = [ranking for ranking in rankings if ranking.metric.name == metric.name and ranking.by is None]
    annotations = Annotations.of(loaded)
    sections = [_all_metrics(comparison), _ranking(comparison, metric, by_pair)]
    sections += [_pairs(comparison, metric, ranking) for ranking in by_pair]
    sections += [_errors(annotations, by_pair), _bands(metric, by_pair, bands)]
    if loaded.has("src_text"):
        lengths = pl.Series(loaded.table["src_text"]).str.len_chars().fill_null(0).to_numpy()
        sections += [_by_length(metric, ranking, lengths) for ranking in by_pair]
    if loaded.has("tgt_text"):
        compared = [ranking for ranking in by_pair if ranking.pair in rivals]
        sections += [_differences(annotations, metric, ranking, rivals[ranking.pair]) for ranking in compared]
    write_page(target, "qe-ray: systems compared", facts(loaded), sections)


def _titled(title: str, ranking: Ranking) -> str:
    return title if ranking.pair == "all" else f"{title}: {ranking.pair}"


def _all_metrics(comparison: Comparison) -> Section | None:
    if len(comparison.metrics) == 1 and comparison.against_baseline is None:
        return None
    about = f"Each system's score by each metric. The sections below describe {comparison.metrics[0].title}."
    notes = [tables.metrics_legend(comparison), *tables.unranked_notes(comparison.systems.to_pylist())]
    return Section("Scores", about, *tables.metrics_table(comparison), notes=notes)


def _ranking(comparison: Comparison, metric: MetricLabel, rankings: Sequence[Ranking]) -> Section:
    systems = [row for row in comparison.systems.to_pylist() if row["metric"] == metric.name]
    drawn = [
        charts.ranking(
            ranking.pair, metric.heading, [row for row in systems if (row["pair"], row["by"]) == (ranking.pair, None)]
        )
        for ranking in rankings
    ]
    about = (
        f"Each system's {'corpus' if metric.corpus_level else 'mean'} score, with its 95% interval. "
        f"Every system of a cluster beats every system of a later one at p\u00a0<\u00a0{ALPHA}. "
        "“p vs next” tests a system against the one below it."
    )
    return Section("Ranking", about, *tables.ranking_table(comparison, metric), drawn, tables.unranked_notes(systems))


def _pairs(comparison: Comparison, metric: MetricLabel, ranking: Ranking) -> Section | None:
    systems = ranking.systems[: ranking.ranked_count]
    if len(systems) < 2:
        return None
    metric = replace(metric, decimals=metric.decimals - 1)  # so that sixteen systems fit across the page
    cells: dict[tuple[str, str], Cell] = {}
    for test in comparison.tests.to_pylist():
        if (test["metric"], test["pair"], test["by"]) == (metric.name, ranking.pair, None) and test["sources"]:
            system, against, difference, p = test["system"], test["against"], test["difference"], test["p_value"]
            cells[system, against] = _verdict(metric, difference, p, (test["wins"], test["ties"], test["losses"]))
            cells[against, system] = _verdict(metric, -difference, p, (test["losses"], test["ties"], test["wins"]))
    numbers = [str(place + 1) for place in range(len(systems))]
    table = [
        [numbers[place], ranking.short_names[place], *(cells.get((system, against), "") for against in systems)]
        for place, system in enumerate(systems)
    ]
    about = (
        "The row's score minus the column's, on the sources that both systems translated. The row is better where "
        f"the cell is blue and worse where it is orange, at p < {ALPHA} without correction for the number of tests. "
        "Hover over a cell for its p-value, wins and losses."
    )
    return Section(_titled("Each two systems", ranking), about, ["", "system", *numbers], table)


def _verdict(metric: MetricLabel, difference: float, p: float, tally: tuple[int, int, int]) -> Verdict:
    text = metric.number(difference, signed=True)
    details = "p: {}; wins: {:,}; ties: {:,}; losses: {:,}".format(p_value(p), *tally)
    if p >= ALPHA:
        return Verdict(text, "unsure", details)
    return Verdict(text, metric.verdict(difference), details)


def _errors(annotations: Annotations, rankings: Sequence[Ranking]) -> Section | None:
    if annotations.error_column is None:
        return None
    errors = annotations.errors
    severities = [severity for severity in (*SEVERITIES, OTHER_SEVERITY) if severity in errors["severity"]]
    has_categories = errors["category"].is_not_null().any()
    counts = [(pl.col("severity") == severity).sum().alias(severity) for severity in severities]
    table = []
    for ranking in rankings:
        segments = ranking.cells.select(pl.col("row").cast(pl.Int64), "place")
        by_system = segments.join(errors, "row", "left").group_by("place")
        totals = by_system.agg(*counts, pl.col("category").drop_nulls().mode().min()).sort("place")
        for standing, total in zip(ranking.standings.to_dicts(), totals.to_dicts(), strict=True):
            rates = [f"{100 * total[severity] / standing['sources']:.1f}" for severity in severities]
            table.append([ranking.pair, standing["short_name"], *rates])
            if has_categories:
                table[-1].append(total["category"] or "")
    header = ["pair", "system", *severities]
    if has_categories:
        header.append("most frequent category")
    return Section("Errors by severity", f"The errors in {annotations.error_column}, per 100 segments.", header, table)


def _bands(metric: MetricLabel, rankings: Sequence[Ranking], given: Sequence[float] | None) -> Section:
    scores = pl.concat(ranking.cells["score"] for ranking in rankings).to_numpy()
    thresholds = _default_bands(metric, scores) if given is None else given
    names = [f"{low:g}–{high:g}" for low, high in pairwise(thresholds)]
    names = [f"< {thresholds[0]:g}", *names, f"≥ {thresholds[-1]:g}"]
    worst_first = [3, 2, 1, 0] if metric.lower_is_better else [0, 1, 2, 3]
    drawn = []
    for ranking in rankings:
        in_band = np.where(np.isnan(ranking.scores), -1, np.digitize(ranking.scores, thresholds))
        counts = np.column_stack([(in_band == band).sum(0) for band in worst_first])
        shares = counts / counts.sum(1, keepdims=True)
        drawn.append(charts.bands(ranking.pair, ranking.short_names, shares, [names[band] for band in worst_first]))
    about = f"Each system's segments in four bands of {metric.title}, the worst in red. --bands sets the thresholds."
    return Section("Quality bands", about, charts=drawn)


def _default_bands(metric: MetricLabel, scores: np.ndarray) -> Sequence[float]:
    """COMETKiwi's bands for scores on its scale, and otherwise the quartiles."""
    quartiles = np.quantile(scores, _QUARTILES)
    if not metric.lower_is_better and quartiles[0] > 0 and quartiles[-1] <= 1:
        return QUALITY_BANDS
    if len(set(quartiles)) < len(quartiles):  # most segments share one score, as in a count of errors
        quartiles = np.quantile(np.unique(scores), _QUARTILES)
    return [float(f"{quartile:z.3g}") for quartile in quartiles]


def _by_length(metric: MetricLabel, ranking: Ranking, row_lengths: np.ndarray) -> Section:
    lengths = row_lengths[ranking.rows.max(1)]
    quarter = np.digitize(lengths, np.quantile(lengths, _QUARTILES), right=True)
    parts = [quarter == number for number in np.unique(quarter)]
    scores = np.column_stack([score_of_sums(ranking.summands[part].sum(0)) for part in parts])
    header = ["system", *(f"{lengths[part].min():,}–{lengths[part].max():,}" for part in parts)]
    table = [[name, *map(metric.number, row)] for name, row in zip(ranking.short_names, scores, strict=True)]
    about = "The scores on each quarter of the sources. The headings give the sources' lengths in characters."
    return Section(_titled("By source length", ranking), about, header, table)


def _differences(annotations: Annotations, metric: MetricLabel, ranking: Ranking, rivals: Sequence[str]) -> Section:
    places = [ranking.systems.index(system) for system in rivals]
    first_name, second_name = (ranking.short_names[place] for place in places)
    gaps = ranking.scores[:, places[0]] - ranking.scores[:, places[1]]
    leads = -gaps if metric.lower_is_better else gaps
    ahead = [source for source in np.argsort(-leads)[:_SEGMENTS] if leads[source] > 0]
    behind = [source for source in np.argsort(leads)[:_SEGMENTS] if leads[source] < 0]
    has_sources = "src_text" in annotations.table.column_names
    table = []
    for source in ahead + behind:
        first_row, second_row = ranking.rows[source, places].tolist()
        cells: list[Cell] = [metric.number(gaps[source], signed=True)]
        if has_sources:
            cells.append(markup.plain(annotations.table["src_text"][first_row].as_py()))
        cells.append(markup.translation(annotations, first_row, rival_row=second_row))
        cells.append(markup.translation(annotations, second_row, rival_row=first_row))
        table.append(cells)
    header = ["difference", "source"] if has_sources else ["difference"]
    about = (
        f"The segments where {first_name} is furthest ahead of {second_name}, then those where it is furthest behind. "
        f"--systems chooses the two. The words that differ are bold.{markup.legend(annotations)}"
    )
    notes = [] if table else ["The two systems have the same score on every source that they share."]
    return Section(
        _titled("Largest differences", ranking), about, [*header, first_name, second_name], table, notes=notes
    )
