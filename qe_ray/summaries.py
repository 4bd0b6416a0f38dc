"""Results as tables of strings, for the terminal and for reports alike."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from qe_ray.formatting import percent

if TYPE_CHECKING:
    from qe_ray.calibration.calibration import Calibration

Rows = Sequence[dict[str, Any]]
Table = tuple[list[str], list[list[str]]]

_MEASURES = ("tau_b_all", "coverage", "spa", "acc_eq", "acc_eq_calibrated")


def evaluation_table(rows: Rows) -> Table:
    """With several metrics, each is tested against the first."""
    if len({row["pair"] for row in rows}) == 2:
        rows = [row for row in rows if row["pair"] != "average"]  # of one pair
    base = rows[0]["metric"]
    tested = any(row["metric"] != base for row in rows)
    bases = {(row["pair"], row["by"]): row["tau_b_all"] for row in rows if row["metric"] == base}
    table = []
    for row in rows:
        cells = [row["metric"], percent(row["tau_b"]), _interval(row["tau_b_interval"])]
        cells += [percent(row[measure]) for measure in _MEASURES]
        if tested and row["metric"] != base and row["tau_b_all"] is not None:
            cells += [percent(row["tau_b_all"] - bases[row["pair"], row["by"]], signed=True), _p(row["p_values"][base])]
        elif tested:
            cells += ["", ""]
        table.append(cells)
    return _placed(rows, ["metric", "tau_b", "95% interval", *_MEASURES, *["gain", "p"] * tested], table)


def widths_table(calibration: Calibration) -> Table:
    widths = calibration.languages | ({"shared": calibration.shared} if calibration.shared else {})
    table = []
    for name, width in widths.items():
        temperature = f"{width.temperature:.2f}" if width.temperature else "-"
        edge = "ε* lies at the grid's edge; --k-max widens the grid" if width.training.get("at_grid_edge") else ""
        table.append([name, f"{width.sigma:.3f}", f"{width.k:.4f}", f"{width.epsilon:.3f}", temperature, edge])
    return ["language", "sigma", "k", "epsilon", "temperature", ""], table


def gains_table(calibration: Calibration) -> Table:
    table = []
    for code, width in calibration.languages.items():
        for variant, found in width.training.get("cross_validated", {}).items():
            cells = [code, variant]
            for measure in ("tau_b", "tau_b_all"):
                cells += [percent(found[f"{measure}_gain"], signed=True), _interval(found[f"{measure}_gain_interval"])]
            table.append([*cells, percent(found["coverage"])])
    return ["language", "variant", "tau_b gain", "95% interval", "tau_b_all gain", "95% interval", "coverage"], table


def systems_table(rows: Rows) -> Table:
    table = [
        [
            str(row["cluster"]),
            row["system"],
            f"{row['mean']:.4f}",
            "-" if row["low"] is None else f"[{row['low']:.4f}, {row['high']:.4f}]",
            f"{row['sources']:,}",
        ]
        for row in rows
    ]
    return _placed(rows, ["cluster", "system", "mean", "95% interval", "sources"], table)


def tests_table(rows: Rows) -> Table:
    counts, table = ("wins", "ties", "losses"), []
    for row in rows:
        difference = "-" if row["difference"] is None else f"{row['difference']:+.4f}"
        tally = [f"{row[name]:,}" for name in counts]
        table.append([row["system"], row["against"], difference, *tally, _p(row["p_value"])])
    return _placed(rows, ["system", "against", "difference", *counts, "p"], table)


def _placed(rows: Rows, header: list[str], table: list[list[str]]) -> Table:
    """Puts each row's language pair in front, and its slice if there are slices."""
    sliced = any(row["by"] is not None for row in rows)
    places = ([row["pair"], *[row["by"] or "(all)"] * sliced] for row in rows)
    return ["pair", *["slice"] * sliced, *header], [place + cells for place, cells in zip(places, table, strict=True)]


def _interval(bounds: Sequence[float] | None) -> str:
    return f"[{percent(bounds[0])}, {percent(bounds[1])}]" if bounds else "-"


def _p(value: float | None) -> str:
    return "-" if value is None else "<0.001" if value < 0.001 else f"{value:.3f}"
