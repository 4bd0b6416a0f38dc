"""Calibrations and evaluations as tables of strings, for the terminal and for reports alike."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import TYPE_CHECKING, Any

from qe_ray.formatting import Rows, Table, p_value, percent, placed, text_table

if TYPE_CHECKING:
    from qe_ray.calibration.calibration import Calibration
    from qe_ray.evaluation.measures import Evaluation

WEIGHTS_NOTE = "The combination's weights, in logits for a lead of one standard deviation within a source:"

_INTERVAL = "95% interval"
# Each block of measures fits a terminal.
_BLOCKS = {
    "Order within each group": ("tau_b", _INTERVAL, "tau_b_all", "coverage", "gain", "p"),
    "Pairs of systems, and pairs within each group": ("spa", "system_acc", "acc_eq", "acc_eq_calibrated"),
    "Correlation over all rows": ("pearson", "spearman", "kendall"),
    "Words against human error spans": ("auc", "recall_at_k", "char_f1"),
}
# The first columns of the wide table. Scripts read its CSV by position, so new measures go after them.
_LEADING = ("tau_b", _INTERVAL, "tau_b_all", "coverage", "spa", "acc_eq", "acc_eq_calibrated", "gain", "p")
_BASELINES = {"chance": "(chance)", "long_words": "(long words)"}


def evaluation_table(rows: Rows) -> Table:
    """All measures in one wide table. With several metrics, each is tested against the first."""
    lines = _lines(rows)
    measures = dict.fromkeys([*_LEADING, *(measure for block in _BLOCKS.values() for measure in block)])
    return _table(lines, [measure for measure in measures if any(measure in line for line in lines)])


def evaluation_tables(evaluation: Evaluation) -> list[tuple[str, list[str], list[list[str]]]]:
    """Narrow tables with titles, and with lines for the baselines. Measures that no row has are left out."""
    lines, tables = _lines(evaluation.rows + evaluation.word_rows), []
    for title, block in _BLOCKS.items():
        measures = [measure for measure in block if any(line.get(measure, "-") != "-" for line in lines)]
        if measures:
            having = [line for line in lines if any(measure in line for measure in measures)]
            tables.append((title, *_table(_with_baselines(having, measures), measures)))
    return tables


def evaluation_text(evaluation: Evaluation) -> str:
    tables = evaluation_tables(evaluation)
    return "\n\n".join(f"{title}, × 100:\n{text_table(header, cells)}" for title, header, cells in tables)


def _lines(rows: Rows) -> list[dict[str, Any]]:
    """Each row with its measures as text."""
    if len({row["pair"] for row in rows}) == 2:
        rows = [row for row in rows if row["pair"] != "average"]  # which would repeat the only pair
    base = rows[0]["metric"]
    bases = {(row["pair"], row["by"]): row.get("tau_b_all") for row in rows if row["metric"] == base}
    lines = []
    for row in rows:
        line = {key: percent(value) for key, value in row.items() if value is None or isinstance(value, float)}
        line |= {key: row[key] for key in ("metric", "pair", "by")}
        if "tau_b_interval" in row:
            line[_INTERVAL] = _interval(row["tau_b_interval"])
        if row["metric"] != base and row.get("tau_b_all") is not None:
            line["gain"] = percent(row["tau_b_all"] - bases[row["pair"], row["by"]], signed=True)
            line["p"] = p_value(row["p_values"][base])
        lines.append(line)
    return lines


def _with_baselines(lines: Rows, measures: Sequence[str]) -> list[Mapping[str, Any]]:
    """Adds a line for each baseline, once for neighbouring lines that share it."""

    def baselines(line: Mapping[str, Any]) -> list[Mapping[str, Any]]:
        return [
            {"metric": label, "pair": line["pair"], "by": line["by"]} | cells
            for baseline, label in _BASELINES.items()
            if (cells := {name: line[f"{name}_{baseline}"] for name in measures if f"{name}_{baseline}" in line})
        ]

    return [line for shared, neighbours in groupby(lines, baselines) for line in (*neighbours, *shared)]


def _table(lines: Rows, measures: Sequence[str]) -> Table:
    header = ["metric", *measures]
    return placed(lines, header, [[line.get(name, "") for name in header] for line in lines])


def widths_table(calibration: Calibration) -> Table:
    widths = calibration.languages | ({"shared": calibration.shared} if calibration.shared else {})
    table = []
    for name, width in widths.items():
        temperature = f"{width.temperature:.2f}" if width.temperature else "-"
        edge = "ε* lies at the grid's edge; --k-max widens the grid" if width.training.get("at_grid_edge") else ""
        table.append([name, f"{width.sigma:.3f}", f"{width.k:.4f}", f"{width.epsilon:.3f}", temperature, edge])
    return ["language", "sigma", "k", "epsilon", "temperature", ""], table


def weights_table(calibration: Calibration) -> Table:
    """A row for each feature and a column for each language. It has no rows if there is no combination."""
    combinations, table = calibration.combinations.values(), []
    for feature in dict.fromkeys(feature for combination in combinations for feature in combination.terms):
        origin = "tgt_text" if feature.metric is None else calibration.metrics[feature.metric].name or "-"
        terms = [combination.terms.get(feature) for combination in combinations]
        table.append([origin, feature.kind, *(f"{term.weight:+z.2f}" if term else "-" for term in terms)])
    return ["from", "feature", *calibration.combinations], table


def gains_table(calibration: Calibration) -> Table:
    table = []
    for code, width in calibration.languages.items():
        for variant, gains in (width.training.get("cross_validated") or {}).items():
            cells = [code, variant]
            for measure in ("tau_b", "tau_b_all"):
                cells.append(percent(gains.get(f"{measure}_gain"), signed=True))
                cells.append(_interval(gains.get(f"{measure}_gain_interval")))
            table.append([*cells, percent(gains.get("coverage"))])
    return ["language", "variant", "tau_b gain", _INTERVAL, "tau_b_all gain", _INTERVAL, "coverage"], table


def _interval(bounds: Sequence[float] | None) -> str:
    return f"[{percent(bounds[0])}, {percent(bounds[1])}]" if bounds else "-"
