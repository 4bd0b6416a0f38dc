"""Flags on Arrow tables: computed from the texts, stored as a column, and read back for decisions."""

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
    sources = _texts(batch, "src_text", stand_in=_ABSENT)
    translations, languages = _texts(batch, "tgt_text"), _texts(batch, "tgt_lang")
    references = _texts(batch, "ref_text") if reference else pl.repeat(_ABSENT, len(batch), eager=True)
    in_doubt = _language_in_doubt(translations, languages)
    suspects = in_doubt | _may_be_copy(sources, translations) | (_letter(references.str.head(2), 0) == "")
    columns = (sources, translations, references, languages.set(pl.Series(~in_doubt), ""))
    masks = {flag: np.zeros(len(batch), bool) for flag in FAULTS}
    for flag, verdicts in text_flags(*(column.filter(suspects).to_list() for column in columns)).items():
        masks[flag][suspects] = verdicts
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
    if "src_text" in names:
        masks["copy"] = np.zeros(len(batch), bool)
        masks["empty"][masks["empty"]] = blanks(_texts(batch, "ref_text", _ABSENT).filter(masks["empty"]))
    masks["wrong_language"] &= (_texts(batch, "tgt_lang") == "").to_numpy()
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


def _texts(batch: pa.Table, name: str, stand_in: str = "") -> pl.Series:
    """The column without nulls, or `stand_in` for each row if the batch has no such column."""
    return texts_of(batch[name]) if name in batch.column_names else pl.repeat(stand_in, len(batch), eager=True)


def _may_be_copy(sources: pl.Series, translations: pl.Series) -> np.ndarray:
    """False where the two begin or end with different letters. A blank text has no letter, and so gives true."""
    first_letters = [_letter(texts.str.head(2), 0) for texts in (sources, translations)]
    last_letters = [_letter(texts.str.tail(3), -1) for texts in (sources, translations)]
    return np.all([(left == right) | (left == "") | (right == "") for left, right in (first_letters, last_letters)], 0)


def _letter(ends: pl.Series, index: int) -> np.ndarray:
    """The first (0) or last (-1) letter of each of these short texts, or the empty text where it has none."""
    codes, distinct = Labels.of(ends)
    return np.array([(list(letters(end)) or [""])[index] for end in distinct], "U1")[codes]


def _language_in_doubt(translations: pl.Series, languages: pl.Series) -> np.ndarray:
    """The identifier takes most of the time, so it reads each distinct opening only once for each language."""
    in_doubt = np.zeros(len(translations), bool)
    for language, rows in Labels.of(languages).masks():
        openings = translations.filter(rows).str.head(LANGUAGE_OPENING)
        in_doubt[rows] = openings.is_in(doubtful_openings(openings.unique().to_list(), language))
    return in_doubt


def flag_lists(masks: Mapping[str, np.ndarray]) -> pa.Array:
    """A list of flag names for each row."""
    names = list(masks)
    every_list = [[name for bit, name in enumerate(names) if bits >> bit & 1] for bits in range(1 << len(names))]
    row_bits = sum(masks[name].astype(np.int32) << bit for bit, name in enumerate(names))
    return pa.array(every_list, pa.list_(pa.string())).take(row_bits)
