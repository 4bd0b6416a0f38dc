"""A comparison as tables of strings, for the terminal and the report alike."""

from __future__ import annotations

from qe_ray.formatting import Rows, Table, p_value, placed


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
    return placed(rows, ["cluster", "system", "mean", "95% interval", "sources"], table)


def tests_table(rows: Rows) -> Table:
    counts, table = ("wins", "ties", "losses"), []
    for row in rows:
        difference = "-" if row["difference"] is None else f"{row['difference']:+.4f}"
        tally = [f"{row[name]:,}" for name in counts]
        table.append([row["system"], row["against"], difference, *tally, p_value(row["p_value"])])
    return placed(rows, ["system", "against", "difference", *counts, "p"], table)
