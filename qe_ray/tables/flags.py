"""Flags on Arrow tables: computed from the texts, stored as a column, and read back for decisions."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from qe_ray.options import choose
from qe_ray.tables.columns import is_text
from qe_ray.tables.labels import Labels, texts_of
from qe_ray.tables.metrics import Names, as_names
from qe_ray.tables.text_flags import FAULTS, FLAGS, LANGUAGE_OPENING, blanks, doubtful_openings, letters, text_flags

FLAG_COLUMNS = ("src_text", "tgt_text", "ref_text", "tgt_lang", "flags")  # what `table_flags` reads
DECIDING_FLAGS = (*FAULTS, "truncated")  # `unscored` belongs to one metric, and shows in its values

_NAME_IN_WRITTEN_LIST = re.compile(r"""[^\[\]"',\s]+""")  # as JSON, Python or NumPy write a list
_ABSENT = "0"  # stands in for a text that the table lacks, such as the source of speech: not blank, and no word


def batch_flags(batch: pa.Table, reference: bool = False) -> dict[str, np.ndarray]:
    """A mask for each of `FAULTS`, from the texts. `reference` says whether the model read ref_text.

    `text_flags` decides, but sees only the rows that cannot be cleared by the ends of their texts.
    """
    rows = _texts(batch)
    if not reference:
        rows = rows.with_columns(ref_text=pl.lit(_ABSENT))
    in_doubt = _language_in_doubt(rows)
    suspects = in_doubt | _may_be_blank_or_copy(rows) | (_end_letters(rows["ref_text"].str.head(2), 0) == "")
    rows = rows.with_columns(tgt_lang=pl.when(in_doubt).then("tgt_lang")).filter(suspects)
    masks = {flag: np.zeros(len(batch), bool) for flag in FAULTS}
    for flag, verdicts in text_flags(*(column.to_list() for column in rows)).items():
        masks[flag][suspects.to_numpy()] = verdicts
    return masks


def table_flags(batch: pa.Table, trust_stored: bool = False) -> dict[str, np.ndarray]:
    """A mask for each of `DECIDING_FLAGS`, for any table: what its stored flags say, and what its texts show.

    `trust_stored` spares the work on the texts where every row has stored flags.
    """
    names = batch.column_names
    stored = _stored_flags(batch["flags"]) if "flags" in names else None
    masks = stored or {flag: np.zeros(len(batch), bool) for flag in DECIDING_FLAGS}
    if "tgt_text" not in names or (trust_stored and stored and not batch["flags"].null_count):
        return masks
    # The texts may have been edited, so a stored flag stands only where the table lacks what would decide it.
    rows = _texts(batch)
    if "src_text" in names:
        masks["copy"] = np.zeros(len(batch), bool)
        masks["empty"][masks["empty"]] = blanks(rows["ref_text"].filter(masks["empty"]))
    masks["wrong_language"] &= (rows["tgt_lang"] == "").to_numpy()
    return masks | {flag: masks[flag] | raised for flag, raised in batch_flags(batch).items()}


def allowed_flags(names: Names | None) -> frozenset[str]:
    """The value of --allow, checked."""
    return frozenset(choose("flag", name.replace("-", "_"), DECIDING_FLAGS) for name in as_names(names))


def barring_flags(masks: Mapping[str, np.ndarray], allow: Collection[str]) -> dict[str, np.ndarray]:
    """The masks that --allow leaves in force. Whoever allows copies also accepts that they are untranslated."""
    barring = {flag: rows for flag, rows in masks.items() if flag not in allow}
    if "copy" in allow and "wrong_language" in barring:
        barring["wrong_language"] = masks["wrong_language"] & ~masks["copy"]
    return barring


def faulty_rows(masks: Mapping[str, np.ndarray], allow: Collection[str]) -> np.ndarray:
    """A mask of the rows with one of the `FAULTS` that --allow leaves in force."""
    faulty = np.zeros(len(masks["empty"]), bool)
    for flag, rows in barring_flags(masks, allow).items():
        if flag in FAULTS:
            faulty |= rows
    return faulty


def _stored_flags(column: pa.ChunkedArray) -> dict[str, np.ndarray] | None:
    """A mask for each flag, from lists of names or their text in a CSV file. None if the column is the user's."""
    if pa.types.is_list(column.type) or pa.types.is_large_list(column.type):
        if pa.types.is_nested(column.type.value_type):
            return None
        joined = pc.binary_join(column.cast(pa.list_(pa.string())), ",")
        column = pc.binary_join_element_wise("[", joined, "]", "")
    if not is_text(column.type) or column.null_count == len(column):
        return None
    rows, written = Labels.of(texts_of(column))
    lists = [_NAME_IN_WRITTEN_LIST.findall(text) for text in written]
    if any(text and not text.startswith("[") for text in written) or set().union(*lists) - set(FLAGS):
        return None
    return {flag: np.array([flag in names for names in lists])[rows] for flag in DECIDING_FLAGS}


def _texts(batch: pa.Table) -> pl.DataFrame:
    """The four columns that `text_flags` takes, without nulls."""
    stand_ins = {"src_text": _ABSENT, "tgt_text": "", "ref_text": _ABSENT, "tgt_lang": ""}
    present = {name: texts_of(batch[name]) for name in stand_ins if name in batch.column_names}
    absent = {name: pl.lit(text) for name, text in stand_ins.items() if name not in present}
    return pl.DataFrame(present).with_columns(**absent).select(*stand_ins)


def _may_be_blank_or_copy(rows: pl.DataFrame) -> pl.Series:
    """False where the source and the translation begin or end with different letters."""
    source, translation = rows["src_text"].str, rows["tgt_text"].str
    may_begin_alike = _may_match(_end_letters(source.head(2), 0), _end_letters(translation.head(2), 0))
    return may_begin_alike & _may_match(_end_letters(source.tail(3), -1), _end_letters(translation.tail(3), -1))


def _may_match(first: pl.Series, second: pl.Series) -> pl.Series:
    return (first == second) | (first == "") | (second == "")


def _end_letters(ends: pl.Series, index: int) -> pl.Series:
    """The first (0) or last (-1) letter of each of these short texts, or the empty text where it has none."""
    return ends.replace({end: (list(letters(end)) or [""])[index] for end in ends.unique().to_list()})


def _language_in_doubt(rows: pl.DataFrame) -> pl.Series:
    """The identifier takes most of the time, so it reads each distinct opening only once for each language."""
    openings = rows.select("tgt_lang", opening=pl.col("tgt_text").str.head(LANGUAGE_OPENING))
    doubtful = [
        (language, opening)
        for (language,), distinct in openings.unique().group_by("tgt_lang")
        for opening in doubtful_openings(distinct["opening"].to_list(), language)
    ]
    marked = pl.DataFrame(doubtful, openings.schema, orient="row").with_columns(in_doubt=True)
    return openings.join(marked, openings.columns, "left", maintain_order="left")["in_doubt"].is_not_null()


def flag_lists(masks: Mapping[str, np.ndarray]) -> pa.Array:
    """A list of flag names for each row."""
    names = list(masks)
    every_list = [[name for bit, name in enumerate(names) if bits >> bit & 1] for bits in range(1 << len(names))]
    row_bits = sum(masks[name].astype(np.int32) << bit for bit, name in enumerate(names))
    return pa.array(every_list, pa.list_(pa.string())).take(row_bits)
