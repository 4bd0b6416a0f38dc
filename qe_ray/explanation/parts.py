"""Which layers or heads give the word scores: those that the user names, or those that best find human spans."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import polars as pl

from qe_ray.console import say
from qe_ray.errors import UserError
from qe_ray.evaluation.words import segment_measures, word_errors
from qe_ray.explanation.weighing import explanations
from qe_ray.formatting import counted
from qe_ray.models.explaining import Explainer, Part
from qe_ray.tables.loaded import LoadedTable
from qe_ray.tables.spans import HUMAN_SPANS, span_frame

_MOST_PARTS = 5
_FEW_SEGMENTS = 100


def named_parts(explainer: Explainer, names: Sequence[str]) -> list[Part]:
    """A name is a layer, such as 18, which stands for all its heads, or one head, such as 18.3."""
    chosen = []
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
        say(f"Only {counted(len(long_words), 'row')} can be measured, so chance has much say in the fit.")
    ranked = np.argsort([-aucs(column).mean() for column in weights.T], kind="stable")[:_MOST_PARTS]
    together = [aucs(weights[:, ranked[:count]].mean(1)).mean() for count in range(1, len(ranked) + 1)]
    say(f"AUC on those rows: {max(together):.3f}, and {long_words.mean():.3f} for calling long words errors")
    return sorted(explainer.parts[index] for index in ranked[: np.argmax(together) + 1])


def _human_spans(loaded: LoadedTable) -> pl.DataFrame:
    return span_frame(loaded.table, HUMAN_SPANS, {"start": pl.Int64, "end": pl.Int64}).drop_nulls()
