"""Flags on Arrow tables: computed from the texts, stored as a column, and read back for decisions."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from qe_ray.options import choose
from qe_ray.tables.columns import TEXT, as_text, is_text
from qe_ray.tables.text_flags import FAULTS, FLAGS, text_flags

FLAG_COLUMNS = ("src_text", "tgt_text", "tgt_lang", "flags")  # what `table_flags` reads, where a table has them
DECIDING_FLAGS = (*FAULTS, "truncated")  # `unscored` belongs to one metric, and shows in its values

_NAME_IN_WRITTEN_LIST = re.compile(r"""[^\[\]"',\s]+""")  # as JSON, Python or NumPy write a list


def batch_flags(batch: pa.Table, reference: bool = False) -> dict[str, np.ndarray]:
    """A mask for each of `FAULTS`, from the texts. `reference` says whether the model read ref_text."""
    references = _strings(batch, "ref_text") if reference else None
    languages = _strings(batch, "tgt_lang") if "tgt_lang" in batch.column_names else None
    # Speech has no source text. Its stand-in is not blank, and has no words to copy.
    sources = _strings(batch, "src_text") if "src_text" in batch.column_names else ["?"] * len(batch)
    return text_flags(sources, _strings(batch, "tgt_text"), references, languages)


def table_flags(batch: pa.Table, trust_stored: bool = False) -> dict[str, np.ndarray]:
    """A mask for each of `DECIDING_FLAGS`, for any table: what its stored flags say, and what its texts show.

    `trust_stored` spares the work on the texts where every row has stored flags.
    """
    names = batch.column_names
    stored = _stored_flags(batch["flags"]) if "flags" in names else None
    masks = stored or {flag: np.zeros(len(batch), bool) for flag in DECIDING_FLAGS}
    if "tgt_text" not in names or (trust_stored and stored and not batch["flags"].null_count):
        return masks
    if "src_text" in names:
        masks["copy"] = np.zeros(len(batch), bool)  # qe-ray 0.1 also stored it where there is nothing to translate
    return masks | {flag: masks[flag] | rows for flag, rows in batch_flags(batch).items()}


def allowed_flags(names: str | Collection[str] | None) -> frozenset[str]:
    """The value of --allow, checked."""
    given = [names] if isinstance(names, str) else names or ()
    return frozenset(choose("flag", name.replace("-", "_"), DECIDING_FLAGS) for name in given)


def barring_flags(masks: Mapping[str, np.ndarray], allow: Collection[str]) -> dict[str, np.ndarray]:
    """The masks that --allow leaves in force. Whoever allows copies also accepts that they are untranslated."""
    barring = {flag: rows for flag, rows in masks.items() if flag not in allow}
    if "copy" in allow and "wrong_language" in barring:
        barring["wrong_language"] = masks["wrong_language"] & ~masks["copy"]
    return barring


def _stored_flags(column: pa.ChunkedArray) -> dict[str, np.ndarray] | None:
    """None for a column of the user's own. Ours holds lists of our flags, which CSV turns into text."""
    if pa.types.is_list(column.type) or pa.types.is_large_list(column.type):
        if pa.types.is_nested(column.type.value_type):
            return None
        joined = pc.binary_join(column.cast(pa.list_(pa.string())), ",")
        column = pc.binary_join_element_wise("[", joined, "]", "")
    if not is_text(column.type) or column.null_count == len(column):
        return None
    encoded = pc.fill_null(column.cast(TEXT), "").dictionary_encode().combine_chunks()
    written = encoded.dictionary.to_pylist()
    lists = [_NAME_IN_WRITTEN_LIST.findall(text) for text in written]
    if any(text and not text.startswith("[") for text in written) or set().union(*lists) - set(FLAGS):
        return None
    rows = np.asarray(encoded.indices)
    return {flag: np.array([flag in names for names in lists])[rows] for flag in DECIDING_FLAGS}


def _strings(batch: pa.Table, name: str) -> list[str]:
    return list(pc.fill_null(as_text(batch[name]), "").to_numpy())


def flag_lists(masks: Mapping[str, np.ndarray]) -> pa.Array:
    """A list of flag names for each row."""
    names = list(masks)
    every_list = [[name for bit, name in enumerate(names) if bits >> bit & 1] for bits in range(1 << len(names))]
    row_bits = sum(masks[name].astype(np.int32) << bit for bit, name in enumerate(names))
    return pa.array(every_list, pa.list_(pa.string())).take(row_bits)
