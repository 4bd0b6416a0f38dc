"""Flags on Arrow tables: computed from the texts, stored as a column, and read back for decisions."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from qe_ray.options import choose
from qe_ray.tables.columns import TEXT, as_text, is_text
from qe_ray.tables.labels import text_labels
from qe_ray.tables.metrics import Names, as_names
from qe_ray.tables.text_flags import (
    FAULTS,
    FLAGS,
    LANGUAGE_OPENING,
    blanks,
    first_letter,
    needs_language_check,
    text_flags,
)

FLAG_COLUMNS = ("src_text", "tgt_text", "ref_text", "tgt_lang", "flags")  # what `table_flags` reads
DECIDING_FLAGS = (*FAULTS, "truncated")  # `unscored` belongs to one metric, and shows in its values

_NAME_IN_WRITTEN_LIST = re.compile(r"""[^\[\]"',\s]+""")  # as JSON, Python or NumPy write a list


def batch_flags(batch: pa.Table, reference: bool = False) -> dict[str, np.ndarray]:
    """A mask for each of `FAULTS`, from the texts. `reference` says whether the model read ref_text.

    `text_flags` decides, but sees only the rows that cannot be cleared by the beginnings of their texts.
    """
    # Speech has no source text. Its stand-in is not blank, and has no words to copy.
    sources, translations = _texts(batch, "src_text", stand_in="0"), _texts(batch, "tgt_text")
    languages = _texts(batch, "tgt_lang")
    in_doubt = _language_in_doubt(translations, languages)
    source_letters, translation_letters = _first_letters(sources), _first_letters(translations)
    suspects = in_doubt | (source_letters == translation_letters) | (source_letters == "") | (translation_letters == "")
    if reference:
        suspects |= _first_letters(_texts(batch, "ref_text")) == ""

    def of_suspects(column: pa.ChunkedArray) -> list[str]:
        return list(column.filter(suspects).to_numpy())

    verdicts = text_flags(
        of_suspects(sources),
        of_suspects(translations),
        of_suspects(_texts(batch, "ref_text")) if reference else None,
        of_suspects(pc.if_else(in_doubt, languages, "")),
    )
    masks = {flag: np.zeros(len(batch), bool) for flag in verdicts}
    for flag, rows in verdicts.items():
        masks[flag][suspects] = rows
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
        masks["empty"][masks["empty"]] = blanks(_texts(batch, "ref_text", "0").filter(masks["empty"]).to_pylist())
    masks["wrong_language"] &= np.asarray(pc.equal(_texts(batch, "tgt_lang"), ""))
    return masks | {flag: masks[flag] | rows for flag, rows in batch_flags(batch).items()}


def allowed_flags(names: Names | None) -> frozenset[str]:
    """The value of --allow, checked."""
    return frozenset(choose("flag", name.replace("-", "_"), DECIDING_FLAGS) for name in as_names(names))


def barring_flags(masks: Mapping[str, np.ndarray], allow: Collection[str]) -> dict[str, np.ndarray]:
    """The masks that --allow leaves in force. Whoever allows copies also accepts that they are untranslated."""
    barring = {flag: rows for flag, rows in masks.items() if flag not in allow}
    if "copy" in allow and "wrong_language" in barring:
        barring["wrong_language"] = masks["wrong_language"] & ~masks["copy"]
    return barring


def _stored_flags(column: pa.ChunkedArray) -> dict[str, np.ndarray] | None:
    """A mask for each flag, from lists of names or their text in a CSV file. None if the column is the user's."""
    if pa.types.is_list(column.type) or pa.types.is_large_list(column.type):
        if pa.types.is_nested(column.type.value_type):
            return None
        joined = pc.binary_join(column.cast(pa.list_(pa.string())), ",")
        column = pc.binary_join_element_wise("[", joined, "]", "")
    if not is_text(column.type) or column.null_count == len(column):
        return None
    rows, written = text_labels(column)
    lists = [_NAME_IN_WRITTEN_LIST.findall(text) for text in written]
    if any(text and not text.startswith("[") for text in written) or set().union(*lists) - set(FLAGS):
        return None
    return {flag: np.array([flag in names for names in lists])[rows] for flag in DECIDING_FLAGS}


def _texts(batch: pa.Table, name: str, stand_in: str = "") -> pa.ChunkedArray:
    """The column without nulls, or `stand_in` for each row if the batch has no such column."""
    if name not in batch.column_names:
        return pa.chunked_array([pa.repeat(pa.scalar(stand_in, TEXT), len(batch))])
    return pc.fill_null(as_text(batch[name]), "")


def _first_letters(texts: pa.ChunkedArray) -> np.ndarray:
    """Empty where there is none among a text's first two characters, as in a blank one."""
    openings = text_labels(pc.utf8_slice_codeunits(texts, 0, 2))
    return np.array(list(map(first_letter, openings.names)), "U1")[openings.codes]


def _language_in_doubt(translations: pa.ChunkedArray, languages: pa.ChunkedArray) -> np.ndarray:
    """The identifier takes most of the time, so it reads each distinct opening only once for each language."""
    openings, targets = text_labels(pc.utf8_slice_codeunits(translations, 0, LANGUAGE_OPENING)), text_labels(languages)
    cases, case_of_row = np.unique(openings.codes * np.int64(len(targets.names)) + targets.codes, return_inverse=True)
    opening_codes, target_codes = np.divmod(cases, len(targets.names))
    doubts = map(
        needs_language_check,
        np.array(openings.names, object)[opening_codes],
        np.array(targets.names, object)[target_codes],
    )
    return np.fromiter(doubts, bool)[case_of_row]


def flag_lists(masks: Mapping[str, np.ndarray]) -> pa.Array:
    """A list of flag names for each row."""
    names = list(masks)
    every_list = [[name for bit, name in enumerate(names) if bits >> bit & 1] for bits in range(1 << len(names))]
    row_bits = sum(masks[name].astype(np.int32) << bit for bit, name in enumerate(names))
    return pa.array(every_list, pa.list_(pa.string())).take(row_bits)
