"""Which rows of a corpus to keep."""

import math
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from qe_ray.decisions.cutoffs import Cutoffs
from qe_ray.errors import UserError
from qe_ray.tables.columns import LANGUAGES, missing_column
from qe_ray.tables.flags import barring_flags
from qe_ray.tables.labels import language_pairs
from qe_ray.tables.languages import Language
from qe_ray.tables.loaded import LoadedTable
from qe_ray.tables.metrics import Metric
from qe_ray.tables.spool import Spool


@dataclass(frozen=True)
class Rule:
    """What a row needs in order to be kept. It has one of `min_score`, `max_score` and `top`."""

    min_score: float | None
    max_score: float | None
    top: float | None  # a share of all the rows of a language pair
    allow: frozenset[str]
    unique: bool

    def __post_init__(self) -> None:
        limits = [limit for limit in (self.min_score, self.max_score, self.top) if limit is not None]
        if len(limits) != 1 or math.isnan(limits[0]):
            raise UserError(
                "Give exactly one of --min-score, --max-score (for a metric where lower is better) and --top."
            )
        if self.top is not None and not 0 < self.top <= 1:
            raise UserError(f"--top is {self.top:g}. It must be a share above 0 and at most 1, such as 0.25.")

    def least_merit(self, metric: Metric) -> float:
        """The threshold on the scale where higher is better. One that would keep the worst rows is refused."""
        if self.min_score is not None and metric.lower_is_better:
            raise UserError(
                f"A lower {metric.name} is better, so --min-score would keep the worst rows. Use --max-score."
            )
        if self.max_score is not None and not metric.lower_is_better:
            raise UserError(
                f"A higher {metric.name} counts as better, so --max-score would keep the worst rows. "
                f"Use --min-score, or add --lower-is-better {metric.name}."
            )
        if self.max_score is not None:
            return -self.max_score
        return -math.inf if self.min_score is None else self.min_score


class Sieve:
    """Takes notes on each batch of a corpus, and then says which of its rows to keep.

    The notes wait on disk, so memory does not grow with the corpus unless repeats are to be found.
    """

    def __init__(self, rule: Rule, least_merit: float, notes: Spool) -> None:
        self._rule, self._least_merit, self._notes = rule, least_merit, notes
        self._pair_numbers: dict[str, int] = {}
        self._pair_sizes: Counter[int] = Counter()
        self._language_columns: list[str] | None = None  # of the first batch
        self._hashes: list[pl.DataFrame] = []
        self.best_merit = -math.inf
        self.counts: Counter[str] = Counter(kept=0)  # of each outcome; complete once `masks` has run out

    def note(self, batch: LoadedTable) -> None:
        merits, is_sound = batch.metric.merit, np.ones(len(batch), bool)
        for reason, rows in (barring_flags(batch.flags, self._rule.allow) | {"unscored": np.isnan(merits)}).items():
            self.counts[reason] += int((is_sound & rows).sum())  # a row counts for the first reason that fits
            is_sound &= ~rows
        notes = pl.DataFrame({"merit": merits, "pair": self._pairs(batch), "sound": is_sound})
        self._notes.append(notes.to_arrow())
        self._pair_sizes.update(dict(notes["pair"].value_counts().rows()))
        self.best_merit = np.fmax.reduce(merits, initial=self.best_merit)
        if self._rule.unique:
            self._hashes.append(_hashes(batch, notes["pair"]).filter(is_sound))

    def masks(self) -> Iterator[np.ndarray]:
        """The rows to keep, for each batch that was noted."""
        is_first = None
        if self._rule.unique:
            is_first = pl.concat(self._hashes).to_struct().is_first_distinct().to_numpy()
            self.counts["repeated"] = int((~is_first).sum())
        cutoffs = None
        if self._rule.top:
            sizes = np.array([self._pair_sizes[pair] for pair in self._pair_numbers.values()])
            quotas = np.floor(self._rule.top * sizes + 0.5)
            cutoffs = Cutoffs(lambda: ((merits, pairs) for _, merits, pairs in self._candidates(is_first)), quotas)
        for mask, merits, pairs in self._candidates(is_first):
            is_good = cutoffs.admit(merits, pairs) if cutoffs else merits >= self._least_merit
            self.counts.update({"kept": int(is_good.sum()), "low score": int((~is_good).sum())})
            mask[np.flatnonzero(mask)] = is_good
            yield mask

    def _candidates(self, is_first: np.ndarray | None) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """For each batch, a mask of the rows that only their score can drop, and those rows' merits and pairs."""
        start = 0
        for notes in self._notes:
            mask = np.array(notes["sound"])
            if is_first is not None:
                sound = np.flatnonzero(mask)
                mask[sound] = is_first[start : start + len(sound)]
                start += len(sound)
            yield mask, notes["merit"].to_numpy()[mask], notes["pair"].to_numpy()[mask]

    def _pairs(self, batch: LoadedTable) -> np.ndarray:
        """A number for each row's language pair, which is the same in every batch and for every spelling."""
        if not (self._rule.top or self._rule.unique):
            return np.zeros(len(batch), np.int32)
        columns = list(filter(batch.has, LANGUAGES))
        if self._language_columns not in (None, columns):
            raise UserError(
                f"{batch.where(0)}: only some of the files have src_lang and tgt_lang, so the language pairs "
                "are unknown. Pass --src-lang and --tgt-lang for the rows without them."
            )
        self._language_columns = columns
        pairs = language_pairs(batch.table, batch.where, _full_names)
        numbers = [self._pair_numbers.setdefault(pair, len(self._pair_numbers)) for pair in pairs.names]
        return np.array(numbers, np.int32)[pairs.codes]


def _full_names(languages: Collection[Language]) -> dict[Language, str]:
    """Names that do not depend on which other varieties the batch holds."""
    return {language: language.variety.tag for language in languages}


def _hashes(batch: LoadedTable, pairs: pl.Series) -> pl.DataFrame:
    """128 bits a row: with 64, a corpus of a billion rows might lose a row that is no repeat."""
    for name in ("src_text", "tgt_text"):
        if not batch.has(name):
            raise missing_column(batch.input.name, name, batch.input.column_names)
    rows = pl.DataFrame(batch.table.select(["src_text", "tgt_text"])).with_columns(pairs)
    return pl.DataFrame({"high": rows.hash_rows(1), "low": rows.hash_rows(2)})
