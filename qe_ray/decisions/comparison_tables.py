"""A comparison as tables of strings, for the terminal, a paper and the report."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, Literal

from qe_ray.formatting import Rows, Table, p_value, placed, text_table
from qe_ray.tables.text_flags import FLAGS

if TYPE_CHECKING:
    from qe_ray.decisions.comparison import Comparison

ALPHA = 0.05


@dataclass(frozen=True)
class MetricLabel:
    """How tables name a metric and print its numbers."""

    name: str  # as in the `metric` column of a comparison's tables
    title: str
    lower_is_better: bool
    corpus_level: bool  # a system's score is corpus BLEU or chrF, not a mean
    decimals: int
    signature: str | None

    @property
    def heading(self) -> str:
        return f"{self.title} (lower is better)" if self.lower_is_better else self.title

    def verdict(self, difference: float) -> Literal["better", "worse"]:
        """What it means for a system that its score is this much above another's."""
        is_gain = difference < 0 if self.lower_is_better else difference > 0
        return "better" if is_gain else "worse"

    def number(self, score: float | None, signed: bool = False) -> str:
        if score is None or math.isnan(score):
            return "-"
        return format(score, f"+z.{self.decimals}f" if signed else f"z.{self.decimals}f")


@dataclass(frozen=True)
class SystemLine:
    """One system of one language pair, with its results by the name of the metric."""

    system: Mapping[str, Any]  # its row in `Comparison.systems` for the first metric that scored it
    scores: dict[str, Mapping[str, Any]]
    baseline_tests: dict[str, Mapping[str, Any]]
    is_baseline: bool

    @property
    def name(self) -> str:
        return f"{self.system['short_name']} (baseline)" if self.is_baseline else self.system["short_name"]

    def score(self, metric: MetricLabel) -> float | None:
        return self.scores.get(metric.name, {}).get("mean")

    def cluster(self, metric: MetricLabel) -> int | None:
        return self.scores.get(metric.name, {}).get("cluster")

    def verdict(self, metric: MetricLabel) -> str | None:
        return self.baseline_tests.get(metric.name, {}).get("verdict")


def as_text(comparison: Comparison) -> str:
    notes = unranked_notes(comparison.systems.to_pylist()) + signature_notes(comparison)
    if len(comparison.metrics) == 1 and comparison.against_baseline is None:
        table = ranking_table(comparison, comparison.metrics[0])
    else:
        table = metrics_table(comparison)
        notes.insert(0, metrics_legend(comparison))
    return "\n".join([text_table(*table), "", *notes]).rstrip()


def as_json(comparison: Comparison) -> str:
    result = {"systems": comparison.systems.to_pylist(), "tests": comparison.tests.to_pylist()}
    if comparison.against_baseline is not None:
        result["against_baseline"] = comparison.against_baseline.to_pylist()
    return json.dumps(result | {"metrics": list(map(asdict, comparison.metrics))}, indent=1)


def system_lines(comparison: Comparison) -> list[SystemLine]:
    """A line for each system of each language pair, in the order of the first metric."""
    tests = [] if comparison.against_baseline is None else comparison.against_baseline.to_pylist()
    places: dict[tuple[str, str | None], dict[str, SystemLine]] = {}
    for row in comparison.systems.to_pylist():
        lines = places.setdefault((row["pair"], row["by"]), {})
        is_baseline = comparison.baselines.get(row["pair"]) == row["system"]
        line = lines.setdefault(row["system"], SystemLine(row, {}, {}, is_baseline))
        line.scores[row["metric"]] = row
    for test in tests:
        places[test["pair"], test["by"]][test["system"]].baseline_tests[test["metric"]] = test
    return [line for lines in places.values() for line in lines.values()]


def ranking_table(comparison: Comparison, metric: MetricLabel) -> Table:
    """The systems by one metric, with their clusters, intervals and tests against the next."""
    rows = [row for row in comparison.systems.to_pylist() if row["metric"] == metric.name]
    p_values = {
        (test["pair"], test["by"], test["system"], test["against"]): test["p_value"]
        for test in comparison.tests.to_pylist()
        if test["metric"] == metric.name
    }
    table = []
    for row, below in zip(rows, [*rows[1:], None], strict=True):
        against_next = ""
        if below and below["cluster"] and (below["pair"], below["by"]) == (row["pair"], row["by"]):
            against_next = p_value(p_values[row["pair"], row["by"], row["system"], below["system"]])
        bounds = "-" if row["low"] is None else f"[{metric.number(row['low'])}, {metric.number(row['high'])}]"
        cluster = str(row["cluster"] or "-")
        table.append(
            [cluster, row["short_name"], metric.number(row["mean"]), bounds, f"{row['sources']:,}", against_next]
        )
    return _with_flags(rows, ["cluster", "system", metric.heading, "95% interval", "sources", "p vs next"], table)


def metrics_table(comparison: Comparison) -> Table:
    """A column for each metric. A score has its cluster beside it or, with a baseline, a star if it differs."""
    lines, table = system_lines(comparison), []
    for line in lines:
        cells = [line.name]
        for metric in comparison.metrics:
            if comparison.against_baseline is not None:
                mark = "*" if line.verdict(metric) else " "
            else:
                mark = f" ({line.cluster(metric) or '-'})"
            cells.append(metric.number(line.score(metric)) + mark)
        table.append(cells)
    header = ["system", *(metric.heading for metric in comparison.metrics)]
    return _with_flags([line.system for line in lines], header, table)


def metrics_legend(comparison: Comparison) -> str:
    if comparison.against_baseline is None:
        return f"In brackets is the system's cluster. Each cluster beats all later ones at p < {ALPHA}."
    return f"* differs from the baseline at p < {ALPHA}, with Holm's correction for all the tests of its language pair."


def unranked_notes(systems: Rows) -> list[str]:
    """A sentence for each system that is not ranked, with the reason."""
    notes = []
    for row in systems:
        if row["not_ranked"]:
            place = row["pair"] if row["by"] is None else f"{row['pair']} ({row['by']})"
            prefix = "" if place == "all" else f"{place}: "
            notes.append(f"{prefix}{row['short_name']} is not ranked, because it is {row['not_ranked']}.")
    return list(dict.fromkeys(notes))


def signature_notes(comparison: Comparison) -> list[str]:
    return [f"{metric.title}: {metric.signature}" for metric in comparison.metrics if metric.signature]


def _with_flags(systems: Rows, header: list[str], table: list[list[str]]) -> Table:
    """Adds each system's place in front, and its flag counts at the end if any system has some."""
    flags = [", ".join(f"{row[flag]:,} {flag}" for flag in FLAGS if row[flag]) for row in systems]
    if any(flags):
        header = [*header, "flagged rows"]
        table = [[*cells, counts] for cells, counts in zip(table, flags, strict=True)]
    return placed(systems, header, table)
