"""The order of a table's systems. `compare` and the evaluation report both take it from here."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from qe_ray.decisions.system_names import short_names
from qe_ray.decisions.system_scores import ngram_counts
from qe_ray.evaluation.corpus import corpus_score
from qe_ray.formatting import counted
from qe_ray.tables.flags import faulty_rows
from qe_ray.tables.loaded import LoadedTable
from qe_ray.tables.metrics import Metric
from qe_ray.tables.text_flags import FAULTS, FLAGS, blanks

_MOST_FAULTY_SHARE = 0.1
_MEAN_TERMS = ["score", "weight"]


@dataclass(frozen=True)
class Ranking:
    """The systems of one language pair by one metric. Its arrays have sources down and systems across."""

    pair: str
    by: str | None
    metric: Metric
    standings: pl.DataFrame  # a row for each system, the best first and those that are not ranked last
    cells: pl.DataFrame  # a row for each system and source, with the system's `place` in the standings
    terms: list[str]  # the columns of `cells` from whose sums a system's score follows

    @property
    def systems(self) -> list[str]:
        return self.standings["system"].to_list()

    @property
    def short_names(self) -> list[str]:
        return self.standings["short_name"].to_list()

    @property
    def ranked_count(self) -> int:
        return self.standings["not_ranked"].null_count()

    @property
    def is_corpus_level(self) -> bool:
        return self.terms != _MEAN_TERMS

    @cached_property
    def scores(self) -> np.ndarray:
        """NaN where a system lacks a source, and the mean where it has it twice."""
        return self._matrix(["score"], np.nan)[..., 0]

    @cached_property
    def rows(self) -> np.ndarray:
        """A row of the table for each cell."""
        return self._matrix(["row"], -1)[..., 0]

    @cached_property
    def summands(self) -> np.ndarray:
        """The terms along a third axis. They are 0 where a system lacks a source."""
        return self._matrix(self.terms, 0.0)

    def _matrix(self, columns: list[str], missing: float) -> np.ndarray:
        down = self.cells["source"].rle_id().to_numpy()
        matrix = np.full((down[-1] + 1, len(self.standings), len(columns)), missing)
        matrix[down, self.cells["place"].to_numpy()] = self.cells.select(columns).to_numpy()
        return matrix


def score_of_sums(sums: np.ndarray) -> np.ndarray:
    """A system's score from the sums of a ranking's terms, along the last axis. NaN without any source."""
    if sums.shape[-1] != len(_MEAN_TERMS):
        return np.where(sums.any(-1), corpus_score(sums), np.nan)
    with np.errstate(divide="ignore", invalid="ignore"):
        return sums[..., 0] / sums[..., 1]


def rank_systems(
    loaded: LoadedTable, metric: Metric, by: str | None = None, allow: Collection[str] = ()
) -> Iterator[Ranking]:
    """A ranking for each language pair, then for each value of `by` in each pair.

    A system is not ranked if over a tenth of its rows have one of the FAULTS that `allow` does not name.
    """
    rows = _rows(loaded, metric, allow)
    terms = _MEAN_TERMS
    if metric.column:
        counts = ngram_counts(loaded.table, metric.column, ~np.isnan(metric.values), metric.signature)
        if counts is not None:
            rows, terms = rows.hstack(counts), counts.columns
    pairs = dict(loaded.pairs.masks())
    names = loaded.systems.names
    short = {
        pair: short_names([names[code] for code in rows["code"].filter(in_pair).unique()])
        for pair, in_pair in pairs.items()
    }
    for value, in_slice in loaded.slices(by):
        for pair, in_pair in pairs.items():
            chosen = rows.filter(in_slice & in_pair)
            if chosen["unscored"].all():
                continue
            cells = _cells(chosen, terms)
            standings = _standings(chosen, cells, terms, metric.lower_is_better)
            systems = [names[code] for code in standings["code"]]
            standings = standings.with_columns(
                system=pl.Series(systems), short_name=pl.Series([short[pair][system] for system in systems])
            )
            places = standings.select("code").with_row_index("place")
            cells = cells.join(places, "code", maintain_order="left")
            yield Ranking(pair, value, metric, standings.drop("code"), cells, terms)


def _rows(loaded: LoadedTable, metric: Metric, allow: Collection[str]) -> pl.DataFrame:
    """Each row's source, its system's `code`, its score and flags, and whether a flag counts against the system."""
    flags = {**loaded.flags, "unscored": np.isnan(metric.values)}
    empty = flags["empty"].copy()
    # A blank source or reference raises this flag too, and no system is to blame for those.
    if loaded.has("src_text"):
        empty[empty] = ~blanks(loaded.table["src_text"].filter(empty).to_pylist())
    if loaded.has("tgt_text"):
        empty[empty] = blanks(loaded.table["tgt_text"].filter(empty).to_pylist())
    columns = {"source": loaded.required_sources, "code": loaded.systems.codes, "score": metric.values}
    faulty = faulty_rows(flags | {"empty": empty}, allow)
    return pl.DataFrame(columns | flags | {"faulty": faulty}).with_row_index("row")


def _cells(rows: pl.DataFrame, terms: list[str]) -> pl.DataFrame:
    counts = [term for term in terms if term not in _MEAN_TERMS]
    by_cell = rows.filter(~pl.col("unscored")).group_by("source", "code")
    cells = by_cell.agg(pl.col("row").max(), pl.col("score").mean(), pl.col(counts).sum())
    return cells.with_columns(weight=1.0).sort("source", "code")


def _standings(rows: pl.DataFrame, cells: pl.DataFrame, terms: list[str], lower_is_better: bool) -> pl.DataFrame:
    sources = cells.group_by("code").agg(sources=pl.len()).sort("code")
    scores = _scores_by_code(cells, terms)
    # A system is held against the average system on its own sources, so it gains nothing by leaving out hard ones.
    leads = scores - _scores_by_code(cells.with_columns(pl.col(terms).mean().over("source")), terms)
    flagged = rows.group_by("code").agg(pl.col("faulty", *FLAGS).sum(), rows=pl.len())
    standings = sources.with_columns(mean=scores, lead=leads.round(12)).join(flagged, "code")
    reasons = [_reason_not_to_rank(system) for system in standings.iter_rows(named=True)]
    standings = standings.with_columns(not_ranked=pl.Series(reasons, dtype=pl.String))
    order = [pl.col("not_ranked").is_not_null(), "lead", pl.col("mean").round(12), "code"]
    descending = [False, not lower_is_better, not lower_is_better, False]
    return standings.sort(order, descending=descending).drop("lead", "faulty")


def _scores_by_code(cells: pl.DataFrame, terms: list[str]) -> np.ndarray:
    """NumPy does the sums, since the last digits of Polars' parallel ones differ from run to run."""
    codes = cells["code"].to_numpy()
    sums = np.column_stack([np.bincount(codes, cells[term].to_numpy()) for term in terms])
    return score_of_sums(sums[np.bincount(codes) > 0])


def _reason_not_to_rank(system: dict[str, int]) -> str | None:
    if system["faulty"] / system["rows"] <= _MOST_FAULTY_SHARE:
        return None
    faults = " or ".join(fault for fault in FAULTS if system[fault])
    return f"flagged {faults} in {system['faulty']:,} of its {counted(system['rows'], 'row')}"
