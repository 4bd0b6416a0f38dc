"""When not to trust a score."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from qe_ray.tables.columns import as_text


def text_flags(batch: pa.Table, reference: bool = False) -> dict[str, np.ndarray]:
    source, translation = _trimmed(batch["src_text"]), _trimmed(batch["tgt_text"])
    empty = np.asarray(pc.or_(pc.equal(source, ""), pc.equal(translation, "")))
    copy = np.asarray(pc.equal(source, translation)) & ~empty
    if reference:
        empty = empty | _blank(batch["ref_text"])
    return {"empty": empty, "copy": copy}


def distrusted(batch: pa.Table) -> dict[str, np.ndarray]:
    """The `empty` and `copy` rows of any table: by its texts, and by its flags where those tell more."""
    masks = {name: np.zeros(len(batch), bool) for name in ("empty", "copy")}
    has_texts = {"src_text", "tgt_text"} <= set(batch.column_names)
    # Only the flags know whether a blank reference was read. They are slow to search.
    blank_reference = "ref_text" in batch.column_names and _blank(batch["ref_text"]).any()
    if "flags" in batch.column_names and (blank_reference or not has_texts):
        listed = as_text(batch["flags"])
        masks = {name: np.asarray(pc.fill_null(pc.match_substring(listed, name), False)) for name in masks}
    if has_texts:
        return {name: rows | masks[name] for name, rows in text_flags(batch).items()}
    if "tgt_text" in batch.column_names:
        masks["empty"] = masks["empty"] | _blank(batch["tgt_text"])
    return masks


def _trimmed(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.utf8_trim_whitespace(pc.fill_null(column, ""))


def _blank(column: pa.ChunkedArray) -> np.ndarray:
    return np.asarray(pc.equal(_trimmed(column), ""))


def flag_lists(masks: Mapping[str, np.ndarray]) -> pa.Array:
    """A list of flag names for each row."""
    names = list(masks)
    every = [[name for bit, name in enumerate(names) if mix >> bit & 1] for mix in range(1 << len(names))]
    return pa.array(every, pa.list_(pa.string())).take(sum(masks[name] * (1 << bit) for bit, name in enumerate(names)))


def count_flags(column: pa.ChunkedArray) -> Counter[str]:
    """Empty for a column that a text file has turned into something else than lists."""
    if not pa.types.is_nested(column.type):
        return Counter()
    return Counter({entry["values"]: entry["counts"] for entry in pc.list_flatten(column).value_counts().to_pylist()})
