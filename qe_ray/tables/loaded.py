"""A table with metrics, read whole, in the terms that calibration and evaluation work in."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl
import pyarrow as pa

from qe_ray.console import say
from qe_ray.errors import UserError
from qe_ray.formatting import counted
from qe_ray.tables.columns import LANGUAGES, Wanted, fold, missing_column
from qe_ray.tables.flags import table_flags
from qe_ray.tables.inputs import Input
from qe_ray.tables.labels import Labels, label_texts, language_pairs, numbered, without_typography
from qe_ray.tables.languages import language
from qe_ray.tables.locations import Location
from qe_ray.tables.metrics import Metric, MetricLike, Names, as_names, resolve_metrics, wanted_with

LABELLED = (*LANGUAGES, "doc_id", "score")  # what fitting and evaluating need
_MOST_SLICES = 500


@dataclass(frozen=True)
class LoadedTable:
    """The rows of an input with their metrics, and the labels and groups that follow from them."""

    input: Input
    table: pa.Table
    metrics: list[Metric]
    rows: np.ndarray  # each row's index in the input
    human_lower_is_better: bool = False

    @classmethod
    def read(
        cls,
        table_input: Input,
        metrics: MetricLike | None,
        required: tuple[str, ...] = (),
        optional: tuple[str, ...] = (),
        everything: bool = False,
        allow_null: bool = False,
    ) -> LoadedTable:
        """Reads the `required` columns, those of `optional` that exist, and the metrics.

        None for `metrics` reads no metric: `chosen_metrics` gives the default ones. `everything` keeps all other
        columns too, and `allow_null` accepts rows without a score.
        """
        numbers = ("score",) if "score" in required else ()
        table = table_input.read(wanted_with(metrics, Wanted(required, (*LANGUAGES, *optional), numbers, everything)))
        resolved = [] if metrics is None else resolve_metrics(metrics, table, table_input, allow_null)
        return cls(table_input, table, resolved, np.arange(len(table)))

    def directed(self, lower_is_better: Names | None = (), higher_is_better: Names | None = ()) -> LoadedTable:
        """The table with the directions that the user stated, for metrics or for the human `score`."""
        lower, higher = as_names(lower_is_better), as_names(higher_is_better)
        human = Metric("score", np.empty(0), lower_is_better=self.human_lower_is_better)
        known = [*self.metrics, human]
        for name in (*lower, *higher):
            if not any(metric.answers_to(name) for metric in known):
                choices = ", ".join(dict.fromkeys(metric.name for metric in known))
                option = "--lower-is-better" if name in lower else "--higher-is-better"
                raise UserError(f"{option} names {name}, which this command does not read. Choose from: {choices}.")
        *metrics, human = (metric.directed(lower, higher) for metric in known)
        return replace(self, metrics=metrics, human_lower_is_better=human.lower_is_better)

    def __len__(self) -> int:
        return len(self.rows)

    def has(self, column: str) -> bool:
        return column in self.table.column_names

    def where(self, row: int) -> str:
        return self.input.where(self.rows[row])

    def only(self, mask: np.ndarray) -> LoadedTable:
        """The rows of the mask. Messages still name their places in the input."""
        if mask.all():
            return self
        metrics = [replace(metric, values=metric.values[mask]) for metric in self.metrics]
        return replace(self, table=self.table.filter(mask), metrics=metrics, rows=self.rows[mask])

    def labelled(self, quiet: bool = False) -> LoadedTable:
        """The rows that have a human score."""
        known = ~np.isnan(self.human)
        if not known.any():
            raise UserError(f"No row of {self.input.name} has a human score. Fill in its `score` column.")
        if not known.all() and not quiet:
            say(f"Left out {counted(int((~known).sum()), 'row')} of {self.input.name} without a human score")
        return self.only(known)

    def with_scores(self) -> LoadedTable:
        """The rows that the metric scored."""
        self.report_unscored(self.metric)
        return self.only(~np.isnan(self.metric.values))

    def report_unscored(self, metric: Metric) -> None:
        """Says how many rows are passed over for lack of a score, and refuses a table in which all are."""
        unscored = int(np.isnan(metric.values).sum())
        if unscored == len(self):
            raise UserError(f"No row of {self.input.name} has a {metric.name}. Score it first.")
        if unscored:
            say(f"Passed over {counted(unscored, 'row')} of {self.input.name} without a {metric.name}")

    def with_metrics(self, values: Mapping[str, np.ndarray]) -> LoadedTable:
        """The table with other metrics in place of its own. Higher is better for each of them."""
        return replace(self, metrics=[Metric(name, scores) for name, scores in values.items()])

    def label_texts(self, column: str, blank: str | None = None) -> pl.Series:
        if not self.has(column):
            raise missing_column(self.input.name, column, self.input.column_names)
        return label_texts(self.table[column], column, self.where, blank)

    def doc_ids_tell_apart(self, segments: np.ndarray) -> bool:
        """Whether each of the segments has a doc_id of its own. That is not so where a doc_id is a whole document."""
        if not self.has("doc_id") or "" in self.doc_ids:
            return False
        return bool(pl.DataFrame({"pair": self.pairs.codes, "doc_id": self.doc_ids}).n_unique() == segments.max() + 1)

    @property
    def files(self) -> list[Location]:
        return self.input.files + [metric.file for metric in self.metrics if metric.file]

    @property
    def metric(self) -> Metric:
        if len(self.metrics) != 1:
            raise UserError(f"This command takes one metric, but -m names {len(self.metrics)}. Choose one of them.")
        return self.metrics[0]

    @cached_property
    def human(self) -> np.ndarray:
        return np.asarray(self.table["score"])

    @cached_property
    def human_merit(self) -> np.ndarray:
        """The human scores, negated if need be so that higher is better."""
        return -self.human if self.human_lower_is_better else self.human

    @property
    def has_human_scores(self) -> bool:
        """False too for a `score` column of words, which a command that does not need it carries along."""
        return self.has("score") and self.table["score"].type == pa.float64()

    @cached_property
    def pairs(self) -> Labels:
        return language_pairs(self.table, self.where)

    @cached_property
    def targets(self) -> Labels:
        of_each_pair = [language(pair.rpartition("-")[2]) for pair in self.pairs.names]
        return Labels.of(pl.Series(of_each_pair)).take(self.pairs.codes)

    @cached_property
    def doc_ids(self) -> pl.Series:
        """The empty text where a row or the table has none."""
        return self.label_texts("doc_id", blank="") if self.has("doc_id") else pl.repeat("", len(self), eager=True)

    @cached_property
    def groups(self) -> np.ndarray:
        """A number for each row's language pair and doc_id, which is the unit of the official measure."""
        return numbered(self.pairs.codes, self.label_texts("doc_id"))

    @cached_property
    def sources(self) -> np.ndarray | None:
        """A number for each row's language pair, doc_id and src_text. None if the table has neither of the last two.

        Systems' copies of a text often differ in typography. If a doc_id's texts differ only so, they are one source.
        """
        if not self.has("src_text"):
            return numbered(self.pairs.codes, self.doc_ids) if self.has("doc_id") else None
        sources = numbered(self.pairs.codes, self.doc_ids, self.table["src_text"])
        if not self.has("doc_id") or self.doc_ids_tell_apart(sources):
            return sources
        first_rows = pl.Series(sources).arg_unique().to_numpy()
        texts = without_typography(self.table["src_text"].take(first_rows))
        spellings = pl.DataFrame(
            {"pair": self.pairs.codes[first_rows], "doc_id": self.doc_ids[first_rows], "text": texts}
        )
        is_one_segment = pl.col("text").n_unique() == 1
        merged = pl.when(is_one_segment).then(pl.col("source").min()).otherwise("source").over("pair", "doc_id")
        return numbered(spellings.with_row_index("source").select(merged).to_series())[sources]

    @property
    def required_sources(self) -> np.ndarray:
        if self.sources is None:
            raise missing_column(self.input.name, "src_text", self.input.column_names)
        return self.sources

    @cached_property
    def flags(self) -> dict[str, np.ndarray]:
        """A mask for each flag that bears on decisions. Read the table with `FLAG_COLUMNS` for this."""
        return table_flags(self.table, self.input.has_current_flags)

    @cached_property
    def systems(self) -> Labels:
        return Labels.of(self.label_texts("tgt_system", blank="(none)"))

    def slices(self, by: str | None) -> list[tuple[str | None, np.ndarray]]:
        """All rows, then those of each value of a column."""
        all_rows = (None, np.ones(len(self), bool))
        if not by:
            return [all_rows]
        column = next((name for name in self.table.column_names if fold(name) == fold(by)), by)
        values = Labels.of(self.label_texts(column, blank="(none)"))
        if len(values.names) > _MOST_SLICES:
            raise UserError(f"--by {by} has {len(values.names):,} values. Choose a column with at most {_MOST_SLICES}.")
        return [all_rows, *values.masks()]
