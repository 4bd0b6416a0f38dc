"""The page of `qe-ray compare`: which system is better, and at what."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pyarrow.compute as pc

from qe_ray.decisions.comparison import Comparison, SystemMatrix, system_matrix
from qe_ray.decisions.comparison_tables import systems_table, tests_table
from qe_ray.evaluation.tau import ratio
from qe_ray.report import charts
from qe_ray.report.evaluation import facts
from qe_ray.report.page import Section, marked, write_page
from qe_ray.tables.loaded import LoadedTable
from qe_ray.tables.locations import Location

_SEGMENTS = 5  # in each direction


def write_report(
    target: Location, loaded: LoadedTable, comparison: Comparison, bands: Sequence[float], rivals: Sequence[str] | None
) -> None:
    matrices = {pair: system_matrix(loaded, rows, loaded.metric.values) for pair, rows in loaded.pairs.masks()}
    systems = comparison.systems.to_pylist()
    rankings = [
        charts.ranking(pair, loaded.metric.name, [row for row in systems if (row["pair"], row["by"]) == (pair, None)])
        for pair in matrices
    ]
    about = "Means with 95% intervals. Every system of a cluster beats every system of a later one (p < 0.05)."
    sections = [Section("Ranking", about, *systems_table(systems), rankings), _bands(matrices, bands)]
    if loaded.has("src_text"):
        sections += [_lengths(loaded, pair, matrix) for pair, matrix in matrices.items()]
    if loaded.has("src_text") and loaded.has("tgt_text"):
        for pair, matrix in matrices.items():
            two = rivals or matrix.systems[:2]
            if len(set(two) & set(matrix.systems)) == 2:
                sections.append(_differences(loaded, pair, matrix, two))
    about = "A two-sided paired permutation test on the sources that both translated, not corrected for their number."
    sections.append(Section("Each two systems", about, *tests_table(comparison.tests.to_pylist())))
    write_page(target, "qe-ray: systems compared", facts(loaded), sections)


def _bands(matrices: dict[str, SystemMatrix], bands: Sequence[float]) -> Section:
    names = [f"< {bands[0]:g}", *(f"{low:g}–{high:g}" for low, high in pairwise(bands)), f"≥ {bands[-1]:g}"]
    drawn = []
    for pair, matrix in matrices.items():
        counts = np.array(
            [np.bincount(np.digitize(own[~np.isnan(own)], bands), minlength=4) for own in matrix.scores.T]
        )
        drawn.append(charts.bands(pair, matrix.systems, counts / counts.sum(1, keepdims=True), names))
    return Section(
        "Quality bands", "Each system's share of segments by score. --bands sets the thresholds.", charts=drawn
    )


def _lengths(loaded: LoadedTable, pair: str, matrix: SystemMatrix) -> Section:
    present = ~np.isnan(matrix.scores)
    rows = matrix.rows[np.arange(len(present)), present.argmax(1)]
    lengths = np.asarray(pc.fill_null(pc.utf8_length(loaded.table["src_text"]), 0))[rows]
    quarter = np.digitize(lengths, np.quantile(lengths, [0.25, 0.5, 0.75]), right=True)
    parts = [quarter == number for number in np.unique(quarter)]
    means = np.column_stack([ratio(np.nansum(matrix.scores[part], 0), present[part].sum(0)) for part in parts])
    header = ["system", *(f"{lengths[part].min()}–{lengths[part].max()}" for part in parts)]
    table = [
        [name, *("-" if np.isnan(mean) else f"{mean:.4f}" for mean in own)]
        for name, own in zip(matrix.systems, means, strict=True)
    ]
    return Section(f"By source length: {pair}", "Mean scores in quarters of the sources, by characters.", header, table)


def _differences(loaded: LoadedTable, pair: str, matrix: SystemMatrix, two: Sequence[str]) -> Section:
    first, second = (matrix.systems.index(name) for name in two)
    gaps = matrix.scores[:, first] - matrix.scores[:, second]
    ahead, behind = ([at for at in np.argsort(-own)[:_SEGMENTS] if own[at] > 0] for own in (gaps, -gaps))
    table = []
    for at in ahead + behind[::-1]:
        rows = loaded.table.take(matrix.rows[at, [first, second]]).to_pylist()
        table.append([f"{gaps[at]:+.4f}", marked(rows[0]["src_text"]), *(marked(row["tgt_text"]) for row in rows)])
    about = f"Where {two[0]} is furthest ahead of {two[1]}, then furthest behind. --systems chooses the two."
    return Section(f"Largest differences: {pair}", about, ["difference", "source", *two], table)
