"""Measures a table's word scores and error spans against its `human_spans`, for each language pair."""

from collections.abc import Callable, Sequence

import numpy as np
import polars as pl
import pyarrow.compute as pc

from qe_ray.errors import UserError
from qe_ray.evaluation.measures import AVERAGE, Row
from qe_ray.evaluation.words import character_f1, marked_characters, segment_measures, word_errors
from qe_ray.formatting import counted
from qe_ray.signature import detail_column
from qe_ray.tables.columns import is_filled
from qe_ray.tables.inputs import Input
from qe_ray.tables.loaded import LoadedTable
from qe_ray.tables.metrics import DEFAULT_METRIC
from qe_ray.tables.spans import HUMAN_SPANS, WORD_FIELDS, WORD_SCORES, span_frame
from qe_ray.words import WORD

_OFFSETS = {"start": pl.Int64, "end": pl.Int64}

Measure = Callable[[np.ndarray], Row]  # from a mask of rows


def has_only_annotations(table_input: Input, metric_columns: Sequence[str]) -> bool:
    """Whether a table has words to measure, but lacks the human scores or the metrics for anything else."""
    columns, for_scores = _annotation_columns(metric_columns), {"score", *metric_columns}
    present = set(table_input.peek()[0])
    return HUMAN_SPANS in present and not present.isdisjoint(columns) and not for_scores <= present


def _annotation_columns(metric_columns: Sequence[str]) -> list[str]:
    error_spans = [detail_column(column, "error_spans") for column in (*metric_columns, DEFAULT_METRIC)]
    return [WORD_SCORES, *dict.fromkeys(error_spans)]


def evaluate_annotations(
    table_input: Input, metric_columns: Sequence[str], by: str | None
) -> tuple[list[Row], list[str]]:
    """Rows of measures for the word scores and for each metric's error spans, and notes on what was left out."""
    wanted = _annotation_columns(metric_columns)
    loaded = LoadedTable.read(table_input, None, optional=(HUMAN_SPANS, "tgt_text", *wanted, *filter(None, [by])))
    columns = list(filter(loaded.has, wanted))
    if not columns:
        return [], []
    human_spans = span_frame(loaded.table, HUMAN_SPANS, _OFFSETS).drop_nulls()
    if not len(human_spans):
        return [], [f"No word is measured: {HUMAN_SPANS} has no span with a start and an end."]
    measured, notes = [], []
    for column in columns:
        spans = span_frame(loaded.table, column, WORD_FIELDS if column == WORD_SCORES else _OFFSETS)
        usable = spans.fill_nan(None).drop_nulls()
        if len(usable) < len(spans):
            lack = "offsets or a weight" if column == WORD_SCORES else "offsets"
            notes.append(f"Left out {counted(len(spans) - len(usable), 'span')} of {column} without {lack}.")
        if not len(usable):
            notes.append(f"{column} is not measured: it has no span with a start and an end.")
            continue
        if column == WORD_SCORES:
            measure = _word_scores(usable, human_spans)
        else:
            measure = _error_spans(loaded, usable, human_spans)
        # An empty list says that there is no error. Null, or an empty cell of a text file, says nothing.
        annotated = np.asarray(pc.and_(is_filled(loaded.table[column]), is_filled(loaded.table[HUMAN_SPANS])))
        for value, in_slice in loaded.slices(by):
            masks = {pair: annotated & in_slice & in_pair for pair, in_pair in loaded.pairs.masks()}
            cells = {pair: measure(rows) for pair, rows in masks.items() if rows.any()}
            if cells:
                cells[AVERAGE] = _average(list(cells.values()))
            measured += [{"metric": column, "pair": pair, "by": value} | cells[pair] for pair in cells]
    return measured, notes


def _word_scores(words: pl.DataFrame, human_spans: pl.DataFrame) -> Measure:
    rows, is_error = words["row"].to_numpy(), word_errors(words, human_spans)
    weights = {"": words["weight"], "_chance": np.zeros(len(words)), "_long_words": words["end"] - words["start"]}
    segments = {suffix: segment_measures(rows, np.asarray(values), is_error) for suffix, values in weights.items()}

    def measure(mask: np.ndarray) -> Row:
        kept = mask[segments[""]["row"].to_numpy()]
        means = {
            name + suffix: frame[name].filter(kept).mean()
            for name in ("auc", "recall_at_k")
            for suffix, frame in segments.items()
        }
        return {"rows": int(kept.sum()), **means}

    return measure


def _error_spans(loaded: LoadedTable, spans: pl.DataFrame, human_spans: pl.DataFrame) -> Measure:
    if not loaded.has("tgt_text"):
        raise UserError(f"{loaded.input.name} has error spans but no tgt_text. Name it with --column tgt_text=NAME.")
    texts = pc.fill_null(loaded.table["tgt_text"], "").to_pylist()
    lengths = np.array([len(text) for text in texts])
    predicted, human = marked_characters(spans, lengths), marked_characters(human_spans, lengths)
    word_lengths = np.zeros(lengths.sum(), np.int32)  # for each character, that of its word
    for text, offset in zip(texts, (np.cumsum(lengths) - lengths).tolist(), strict=True):
        for word in WORD.finditer(text):
            word_lengths[offset + word.start() : offset + word.end()] = len(word[0])

    def measure(mask: np.ndarray) -> Row:
        characters = np.repeat(mask, lengths)
        scores = character_f1(predicted[characters], human[characters], word_lengths[characters])
        return {"rows": int(mask.sum())} | {name: None if np.isnan(f1) else f1 for name, f1 in scores.items()}

    return measure


def _average(cells: list[Row]) -> Row:
    average: Row = {}
    for name in cells[0]:
        known = [cell[name] for cell in cells if cell[name] is not None]
        average[name] = sum(known) / len(known) if known else None
    return average | {"rows": sum(cell["rows"] for cell in cells)}
