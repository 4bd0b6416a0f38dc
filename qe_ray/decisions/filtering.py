"""Which rows of a corpus to keep."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from qe_ray.decisions.cutoffs import Cutoffs
from qe_ray.errors import UserError
from qe_ray.tables.columns import missing_column
from qe_ray.tables.flags import DECIDING_FLAGS, barring_flags
from qe_ray.tables.labels import combined, spelled_languages
from qe_ray.tables.languages import Language
from qe_ray.tables.loaded import LoadedTable
from qe_ray.tables.metrics import Metric
from qe_ray.tables.spool import Spool

_OUTCOMES = ("kept", *DECIDING_FLAGS, "unscored", "repeated", "low score")  # a row gets the first reason that fits
_KEPT, _REPEATED, _LOW_SCORE = map(_OUTCOMES.index, ("kept", "repeated", "low score"))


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
                "Give exactly one of --min-score, --top and, for a metric where lower is better, --max-score."
            )
        if self.top is not None and not 0 < self.top <= 1:
            raise UserError(f"--top is a share above 0 and at most 1, such as 0.25; not {self.top:g}.")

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
        self._pair_numbers: dict[tuple[Language | None, ...], int] = {}
        self._hashes: list[np.ndarray] = []  # of the rows that no flag drops
        self._counts = np.zeros(len(_OUTCOMES), np.int64)
        self.best_merit = -math.inf

    def note(self, batch: LoadedTable) -> None:
        merits = batch.metric.merit
        reasons = barring_flags(batch.flags, self._rule.allow) | {"unscored": np.isnan(merits)}
        outcomes = np.select(list(reasons.values()), list(map(_OUTCOMES.index, reasons)), _KEPT).astype(np.int8)
        pairs = self._pairs(batch) if self._rule.top or self._rule.unique else np.zeros(len(batch), np.int32)
        self._notes.append(pa.table({"merit": merits, "pair": pairs, "outcome": outcomes}))
        self.best_merit = np.fmax.reduce(merits, initial=self.best_merit)
        if self._rule.unique:
            self._hashes.append(_pair_hashes(batch, pairs)[outcomes == _KEPT])

    def masks(self) -> Iterator[np.ndarray]:
        """The rows to keep, for each batch that was noted."""
        is_first = _first_occurrences(self._hashes) if self._rule.unique else None
        cutoffs = None if self._rule.top is None else self._cutoffs(self._rule.top, is_first)
        for merits, pairs, outcomes in self._noted(is_first):
            sound = np.flatnonzero(outcomes == _KEPT)
            good = cutoffs.admit(merits[sound], pairs[sound]) if cutoffs else merits[sound] >= self._least_merit
            outcomes[sound[~good]] = _LOW_SCORE
            self._counts += np.bincount(outcomes, minlength=len(_OUTCOMES))
            yield outcomes == _KEPT

    @property
    def counts(self) -> Mapping[str, int]:
        """How many rows `masks` kept, and how many it dropped for each reason that is in force."""
        unused = self._rule.allow if self._rule.unique else self._rule.allow | {"repeated"}
        return {name: int(count) for name, count in zip(_OUTCOMES, self._counts, strict=True) if name not in unused}

    def _noted(self, is_first: np.ndarray | None) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        start = 0
        for notes in self._notes:
            merits, pairs, outcomes = (column.to_numpy().copy() for column in notes.columns)
            if is_first is not None:
                sound = np.flatnonzero(outcomes == _KEPT)
                outcomes[sound[~is_first[start : start + len(sound)]]] = _REPEATED
                start += len(sound)
            yield merits, pairs, outcomes

    def _cutoffs(self, share: float, is_first: np.ndarray | None) -> Cutoffs:
        def sound_rows() -> Iterator[tuple[np.ndarray, np.ndarray]]:
            for merits, pairs, outcomes in self._noted(is_first):
                yield merits[outcomes == _KEPT], pairs[outcomes == _KEPT]

        sizes = np.zeros(len(self._pair_numbers), np.int64)
        for notes in self._notes:
            sizes += np.bincount(notes["pair"], minlength=len(sizes))
        return Cutoffs(sound_rows, np.floor(share * sizes + 0.5))

    def _pairs(self, batch: LoadedTable) -> np.ndarray:
        """A number for each row's language pair, which is the same in every batch and for every spelling."""
        source_codes, sources = _varieties(batch, "src_lang")
        target_codes, targets = _varieties(batch, "tgt_lang")
        in_batch, numbers = combined(source_codes, target_codes), []
        for row in np.unique(in_batch, return_index=True)[1]:
            pair = (sources[source_codes[row]], targets[target_codes[row]])
            first_pair = next(iter(self._pair_numbers), pair)
            if [side is None for side in pair] != [side is None for side in first_pair]:
                raise UserError(
                    f"{batch.where(row)}: only some of the files have src_lang and tgt_lang, so the language pairs "
                    "are unknown. Pass --src-lang and --tgt-lang for the rows without them."
                )
            numbers.append(self._pair_numbers.setdefault(pair, len(self._pair_numbers)))
        return np.array(numbers, np.int32)[in_batch]


def _varieties(batch: LoadedTable, column: str) -> tuple[np.ndarray, list[Language | None]]:
    if not batch.has(column):
        return np.zeros(len(batch), np.int32), [None]
    spellings, languages = spelled_languages(batch.table[column], column, batch.where)
    return spellings.codes, [language.variety for language in languages]


def _pair_hashes(batch: LoadedTable, pairs: np.ndarray) -> np.ndarray:
    """128 bits a row: with 64, a corpus of a billion rows might lose a row that is no repeat."""
    import polars as pl

    for name in ("src_text", "tgt_text"):
        if not batch.has(name):
            raise missing_column(batch.input.name, name, batch.input.column_names)
    rows = pl.DataFrame(batch.table.select(["src_text", "tgt_text"])).with_columns(pair=pairs)
    return np.column_stack([rows.hash_rows(seed).to_numpy() for seed in (1, 2)])


def _first_occurrences(hashes: list[np.ndarray]) -> np.ndarray:
    import polars as pl

    rows = pl.concat(pl.from_numpy(part, orient="row") for part in hashes)
    return rows.select(pl.struct(pl.all()).is_first_distinct()).to_series().to_numpy()
