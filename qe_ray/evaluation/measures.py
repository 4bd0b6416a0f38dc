"""Every measure of every metric of a table, for each language pair and on average."""

from dataclasses import dataclass, field
from itertools import chain, combinations
from typing import Any

import numpy as np
import pyarrow as pa

from qe_ray.errors import UserError
from qe_ray.evaluation.accuracy import MOST_PAIRS
from qe_ray.evaluation.cells import MEASURES, WITH_INTERVALS, Cell, average_cell, measure_cells
from qe_ray.evaluation.kernel import worth_compiling
from qe_ray.evaluation.resampling import interval, paired_p_values
from qe_ray.evaluation.tau import HumanRanks
from qe_ray.formatting import counted
from qe_ray.tables.direction import direction_advice, runs_against_humans
from qe_ray.tables.loaded import LoadedTable

AVERAGE = "average"
_STEPS_FOR_A_ROW = 18  # of the kernels, for one metric

Row = dict[str, Any]


@dataclass
class Evaluation:
    """What `evaluate` measured. Each row has `metric`, `pair` and `by`, and then its measures."""

    rows: list[Row] = field(default_factory=list)  # of scores, with intervals and p-values
    notes: list[str] = field(default_factory=list)
    word_rows: list[Row] = field(default_factory=list)  # of word scores and error spans

    def table(self) -> pa.Table:
        """All rows, with null for a measure that does not apply."""
        rows = self.rows + self.word_rows
        return pa.table({key: [row.get(key) for row in rows] for key in dict.fromkeys(chain(*rows))})

    def nested(self) -> dict[str, dict[str, Row]]:
        """{metric: {pair: measures}}, with the slices of `--by` under "by"."""
        result: dict[str, dict[str, Row]] = {}
        for row in self.rows + self.word_rows:
            cell = {key: value for key, value in row.items() if key not in ("metric", "pair", "by")}
            if row["by"] is None:
                result.setdefault(row["metric"], {})[row["pair"]] = cell
            else:
                result[row["metric"]][row["pair"]].setdefault("by", {})[row["by"]] = cell
        return result


def groups_of(loaded: LoadedTable) -> np.ndarray:
    """The official groups. Without a doc_id they are the rows of one src_text, and without that, single rows."""
    if loaded.has("doc_id"):
        return loaded.groups
    return np.arange(len(loaded)) if loaded.sources is None else loaded.sources


def whole_document_note(loaded: LoadedTable) -> str | None:
    """A warning if a doc_id covers several source texts. Needs no scores, but `src_text` must have been read."""
    if not loaded.has("doc_id"):
        return None
    group_of_each_source = loaded.groups[np.unique(loaded.required_sources, return_index=True)[1]]
    mixed = int((np.bincount(group_of_each_source) > 1).sum())
    if not mixed:
        return None
    return (
        f"In {loaded.input.name}, {mixed:,} of {counted(loaded.groups.max() + 1, 'doc_id')} hold several different "
        "sources, as a whole document does. The official measure then ranks translations of different sentences "
        "against each other. If a column numbers the segments, name it with --column doc_id=NAME."
    )


def table_notes(loaded: LoadedTable) -> list[str]:
    """What a reader should know about the table's groups, and about the direction of its metrics."""
    notes = []
    if note := whole_document_note(loaded):
        notes.append(note)
    if not loaded.has("doc_id") and loaded.has("src_text") and groups_of(loaded).max() + 1 < len(loaded):
        notes.append(f"{loaded.input.name} has no doc_id, so the rows of one src_text form a group.")
    for metric in loaded.metrics:
        if not metric.direction_stated and runs_against_humans(loaded, metric):
            notes.append(f"{metric.name} runs against the human scores. {direction_advice(loaded, metric)}")
    return notes


def evaluate_metrics(loaded: LoadedTable, by: str | None = None) -> Evaluation:
    """`loaded` has only rows with a human score."""
    if not np.ptp(loaded.human):
        raise UserError(
            f"Every human score in {loaded.input.name} is {loaded.human[0]:g}, so there is nothing to rank. "
            "If another column holds the ratings, name it with --column score=NAME."
        )
    groups, slices = groups_of(loaded), loaded.slices(by)
    merits = {metric.name: metric.merit for metric in loaded.metrics}
    measured_rows = sum(int(in_slice.sum()) for _, in_slice in slices)
    compiled = worth_compiling(_STEPS_FOR_A_ROW * measured_rows * len(merits))
    evaluation = Evaluation()
    for value, in_slice in slices:
        cells = {}
        for seed, (pair, in_pair) in enumerate(loaded.pairs.masks()):
            rows = np.flatnonzero(in_slice & in_pair)
            if not len(rows):
                continue
            ranks = HumanRanks(groups[rows], loaded.human_merit[rows], compiled)
            systems = loaded.systems.take(rows) if loaded.has("tgt_system") else None
            metrics = {name: values[rows] for name, values in merits.items()}
            cells[pair] = measure_cells(ranks, systems, metrics, seed, compiled)
            if value is None:
                evaluation.notes += _explain_gaps(pair, cells[pair], systems is not None)
        cells[AVERAGE] = {name: average_cell([by_metric[name] for by_metric in cells.values()]) for name in merits}
        for pair, by_metric in cells.items():
            evaluation.rows += _rows(pair, value, by_metric)
    return evaluation


def _rows(pair: str, by: str | None, cells: dict[str, Cell]) -> list[Row]:
    rows, p_values = [], _p_values(cells)
    for name, cell in cells.items():
        row: Row = {"metric": name, "pair": pair, "by": by, **cell.counts}
        row |= {measure: None if np.isnan(cell.measures[measure]) else cell.measures[measure] for measure in MEASURES}
        row["acc_eq_threshold"] = cell.threshold
        row |= {f"{measure}_interval": interval(cell.replicates[measure]) for measure in WITH_INTERVALS}
        if len(cells) > 1:
            row["p_values"] = p_values[name]
        rows.append(row)
    return rows


def _p_values(cells: dict[str, Cell]) -> dict[str, dict[str, float | None]]:
    """Of each metric's difference in tau_b_all from each other metric."""
    p_values: dict[str, dict[str, float | None]] = {name: {} for name in cells}
    if rivals := list(combinations(cells, 2)):
        differences = np.column_stack([cells[first].shares - cells[second].shares for first, second in rivals])
        for (first, second), p_value in zip(rivals, paired_p_values(differences).tolist(), strict=True):
            p_values[first][second] = p_values[second][first] = p_value if len(differences) else None
    return p_values


def _explain_gaps(pair: str, cells: dict[str, Cell], has_systems: bool) -> list[str]:
    first = next(iter(cells.values()))
    if not first.counts["groups"]:
        return [
            f"{pair} has no tau_b, which needs translations of one source (one doc_id) with different human scores."
        ]
    notes = [
        f"{name} has no tau_b on {pair}: it ties all the rows of every group."
        for name, cell in cells.items()
        if np.isnan(cell.measures["tau_b"])
    ]
    if np.isnan(first.measures["spa"]):
        lack = "two or more systems and a doc_id that all of them translated" if has_systems else "a tgt_system column"
        notes.append(f"{pair} has no spa or system_acc, which need {lack}.")
    if np.isnan(first.measures["acc_eq"]):
        notes.append(f"{pair} has no acc_eq: its groups hold over {MOST_PAIRS:,} pairs of rows. Use --by to split it.")
    return notes
