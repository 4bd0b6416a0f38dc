"""Word scores for the rows of a table, and the choice of the layers or heads that give them."""

from collections.abc import Sequence

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from qe_ray.console import progress, say
from qe_ray.errors import UserError
from qe_ray.evaluation.words import segment_measures, word_errors
from qe_ray.formatting import counted
from qe_ray.models.explaining import Explainer, Explanation, Part
from qe_ray.models.protocol import in_chunks
from qe_ray.tables.labels import numbered
from qe_ray.tables.loaded import LoadedTable
from qe_ray.tables.spans import HUMAN_SPANS, span_frame

_MOST_PARTS = 5  # that --fit chooses
_FEW_SEGMENTS = 100  # below which it warns
_CHUNK_ROWS = 256
_WORD_TYPE = pa.struct({"start": pa.int32(), "end": pa.int32(), "weight": pa.float32()})


def explanations(
    explainer: Explainer, parts: Sequence[Part], loaded: LoadedTable, fields: Sequence[str], keep_parts: bool = False
) -> list[Explanation]:
    """One for each row, computed once for equal rows. Its weights are the mean over the parts, unless `keep_parts`."""
    texts = pa.table({name: pc.fill_null(loaded.table[name], "") for name in fields})
    # The rows of one source come out side by side, so a model that embeds it by itself does that once.
    codes = np.column_stack([numbered(column) for column in texts.columns])
    _, first_rows, slots = np.unique(codes, axis=0, return_index=True, return_inverse=True)
    distinct: list[Explanation] = []
    with progress(len(first_rows), "distinct rows", "Explaining") as advance:
        for chunk in in_chunks(texts.take(first_rows).to_pydict(), _CHUNK_ROWS):
            for spans, weights, truncated in explainer.explain(chunk, parts):
                if not np.isfinite(weights).all():
                    row = loaded.where(first_rows[len(distinct)])
                    raise UserError(f"{row}: its word scores are not finite. Try --precision fp32.")
                distinct.append(Explanation(spans, weights if keep_parts else weights.mean(1), truncated))
            advance(len(chunk["tgt_text"]))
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


def named_parts(explainer: Explainer, names: Sequence[str]) -> list[Part]:
    """A name is a layer, such as 18, which stands for all its heads, or one head, such as 18.3."""
    chosen: list[Part] = []
    for name in names:
        matching = [part for part in explainer.parts if name in (str(part), str(part.layer))]
        if not matching:
            first, last = explainer.parts[0], explainer.parts[-1]
            choices = f"a layer from {first.layer} to {last.layer}"
            if last.head:
                choices += f", or a head from {first} to {last}"
            raise UserError(f"--layers names {name}, which this model lacks. Give {choices}.")
        chosen += matching
    return list(dict.fromkeys(chosen))


def with_marked_errors(loaded: LoadedTable) -> LoadedTable:
    """The rows in which people marked an error. The others say nothing of which word is the worst."""
    is_marked = np.isin(np.arange(len(loaded)), _human_spans(loaded)["row"].to_numpy())
    if not is_marked.any():
        raise UserError(
            f"No row of {loaded.input.name} has {HUMAN_SPANS} with a start and an end, so --fit has nothing to go by. "
            "Give it a file of MQM ratings, or leave it out."
        )
    return loaded.only(is_marked)


def fitted_parts(explainer: Explainer, marked: LoadedTable, fields: Sequence[str]) -> list[Part]:
    """The parts with the highest AUC: the first, or the first few if their mean does better."""
    say(f"Fitting to the {counted(len(marked), 'row')} of {marked.input.name} with marked errors")
    explained = explanations(explainer, explainer.parts, marked, fields, keep_parts=True)
    rows = np.repeat(np.arange(len(explained)), [len(explanation.spans) for explanation in explained])
    starts, ends = np.concatenate([explanation.spans for explanation in explained]).T.astype(np.int64)
    weights = np.concatenate([explanation.weights for explanation in explained])
    is_error = word_errors(pl.DataFrame({"row": rows, "start": starts, "end": ends}), _human_spans(marked))

    def aucs(values: np.ndarray) -> np.ndarray:
        return segment_measures(rows, values, is_error)["auc"].to_numpy()

    long_words = aucs(ends - starts)
    if not len(long_words):
        raise UserError(
            f"No row of {marked.input.name} has both marked and unmarked words, so --fit has nothing to go by. "
            f"Check that the offsets in {HUMAN_SPANS} count characters of tgt_text."
        )
    if len(long_words) < _FEW_SEGMENTS:
        say(f"Only {counted(len(long_words), 'row')} can be measured, so the choice of layers is partly luck.")
    ranked = np.argsort([-aucs(column).mean() for column in weights.T], kind="stable")[:_MOST_PARTS]
    choices = [ranked[:count] for count in range(1, len(ranked) + 1)]
    choice_aucs = [aucs(weights[:, choice].mean(1)).mean() for choice in choices]
    say(f"AUC on those rows: {max(choice_aucs):.3f}, against {long_words.mean():.3f} for taking long words as errors")
    return sorted(explainer.parts[index] for index in choices[np.argmax(choice_aucs)])


def _human_spans(loaded: LoadedTable) -> pl.DataFrame:
    return span_frame(loaded.table, HUMAN_SPANS, {"start": pl.Int64, "end": pl.Int64}).drop_nulls()
