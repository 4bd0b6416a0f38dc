"""Runs an explainer over a table, once for each distinct row."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from qe_ray.console import progress, say
from qe_ray.errors import UserError
from qe_ray.formatting import counted
from qe_ray.models.explaining import Explainer, Explanation, Part
from qe_ray.models.protocol import in_chunks
from qe_ray.tables.labels import text_codes
from qe_ray.tables.loaded import LoadedTable

_CHUNK_ROWS = 256
_WORD_TYPE = pa.struct({"start": pa.int32(), "end": pa.int32(), "weight": pa.float32()})


def explanations(
    explainer: Explainer, parts: Sequence[Part], loaded: LoadedTable, fields: Sequence[str], keep_parts: bool = False
) -> list[Explanation]:
    """One for each row. Its weights are the mean over the parts, unless `keep_parts` asks for each part's own."""
    texts = {name: pc.fill_null(loaded.table[name], "") for name in fields}
    # The rows of one source come out side by side, so a model that embeds it by itself does that once.
    codes = np.column_stack([text_codes(column) for column in texts.values()])
    _, firsts, slots = np.unique(codes, axis=0, return_index=True, return_inverse=True)
    distinct = []
    for row, explanation in zip(firsts, _explained(explainer, parts, pa.table(texts).take(firsts)), strict=True):
        if not np.isfinite(explanation.weights).all():
            raise UserError(f"{loaded.where(row)}: its word scores are not finite. Try --precision fp32.")
        distinct.append(explanation if keep_parts else explanation._replace(weights=explanation.weights.mean(1)))
    return [distinct[slot] for slot in slots.ravel()]


def word_scores_column(explained: Sequence[Explanation], rows: np.ndarray, length: int) -> pa.Array:
    """A column of this length, in which the `rows` have their words, and all others are null."""
    if cut := sum(explanation.truncated for explanation in explained):
        say(f"The model read only the start of {counted(cut, 'long row')}. Words that it did not read have no score.")
    starts, ends = np.concatenate([explanation.spans for explanation in explained]).T
    weights = np.concatenate([explanation.weights for explanation in explained])
    counts, is_null = np.zeros(length, int), np.ones(length, bool)
    counts[rows], is_null[rows] = [len(explanation.spans) for explanation in explained], False
    words = pa.StructArray.from_arrays([starts, ends, weights], fields=list(_WORD_TYPE))
    return pa.ListArray.from_arrays(np.cumsum([0, *counts]), words, mask=pa.array(is_null))


def _explained(explainer: Explainer, parts: Sequence[Part], texts: pa.Table) -> Iterator[Explanation]:
    with progress(len(texts), "rows", "Explaining") as advance:
        for chunk in in_chunks(texts.to_pydict(), _CHUNK_ROWS):
            explained = explainer.explain(chunk, parts)
            advance(len(explained))
            yield from explained
