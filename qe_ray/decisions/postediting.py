"""The rows that an LLM is to correct, and the table in which its corrections compete with them."""

from collections.abc import Mapping

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from qe_ray.console import say
from qe_ray.decisions.candidates import candidate_groups
from qe_ray.errors import UserError
from qe_ray.formatting import counted
from qe_ray.models.llm.prompts import quoted
from qe_ray.signature import columns_of, detail_column
from qe_ray.tables.columns import LANGUAGES, TEXT, TEXT_COLUMNS, as_text, with_columns
from qe_ray.tables.labels import numbered
from qe_ray.tables.loaded import LoadedTable
from qe_ray.tables.metrics import DEFAULT_METRIC
from qe_ray.tables.spans import HUMAN_SPANS, WORD_SCORES, Fields, span_frame

_ERROR_SPANS = "error_spans"
_ERROR_FIELDS: Fields = {"start": pl.Int64, "end": pl.Int64} | dict.fromkeys(
    ("text", "category", "severity"), pl.String
)
_FORMER_DOC_ID = "original_doc_id"
_NEVER_BLANKED = (*TEXT_COLUMNS, *LANGUAGES, "lp", "doc_id", _FORMER_DOC_ID)
_ALWAYS_BLANKED = ("score", HUMAN_SPANS, DEFAULT_METRIC, _ERROR_SPANS, "mqm_score")
_DECIMAL = r"^-?\d*\.\d+(e-?\d+)?$"


def weak_rows(loaded: LoadedTable, below: float) -> np.ndarray:
    """The indices of the rows that score worse than `below`, whichever way the metric points."""
    metric = loaded.with_scores().metric
    is_weak = loaded.metric.values > below if metric.lower_is_better else loaded.metric.values < below
    say(
        f"{int(is_weak.sum()):,} of {counted(len(loaded), 'row')} to correct, with {metric.name} "
        f"{'above' if metric.lower_is_better else 'below'} {below:g} "
        f"(it runs from {metric.values.min():.4g} to {metric.values.max():.4g})"
    )
    return np.flatnonzero(is_weak)


def marked_errors(loaded: LoadedTable, rows: np.ndarray) -> list[str]:
    """Each row's error spans, as JSON for the prompt: the metric's own, or else another model's, or else people's."""
    of_metric = detail_column(loaded.metric.column or loaded.metric.name, _ERROR_SPANS)
    columns = [of_metric, *(name for name in loaded.table.column_names if name.endswith(_ERROR_SPANS)), HUMAN_SPANS]
    table = loaded.table.take(rows)
    spans = span_frame(table, next(filter(loaded.has, columns), of_metric), _ERROR_FIELDS)
    translations = table["tgt_text"].to_pylist()
    errors: list[list[dict[str, str]]] = [[] for _ in rows]
    for span in spans.iter_rows(named=True):
        if not span["text"] and span["start"] is not None and span["end"] is not None:
            span["text"] = (translations[span["row"]] or "")[span["start"] : span["end"]]
        if shown := {name: span[name] for name in ("text", "category", "severity") if span[name]}:
            errors[span["row"]].append(shown)
    return list(map(quoted, errors))


class Candidates:
    """A scored table, made ready to take more candidates and to be scored again.

    Creating it refuses all that can be refused, so that this happens before any request is paid for.
    """

    def __init__(self, loaded: LoadedTable) -> None:
        self._loaded, self._segments = loaded, _segments(loaded)
        self.left_out = _scoring_columns(loaded)
        self._table = self._with_segment_ids(loaded.table.drop_columns(self.left_out))

    def with_corrections(self, corrections: Mapping[int, str]) -> pa.Table:
        """Each correction follows its row, so that the original wins a tie. One that repeats a candidate is dropped."""
        table, segments = self._table, self._segments.tolist()
        texts = (text.strip() for text in pc.fill_null(table["tgt_text"], "").to_pylist())
        present = set(zip(segments, texts, strict=True))
        rows = []
        for row, text in corrections.items():
            if (segments[row], text) not in present:
                present.add((segments[row], text))
                rows.append(row)
        added = table.take(pa.array(rows, pa.int64()))
        blanked = {
            name: pa.nulls(len(rows), table[name].type)
            for name in table.column_names
            if self._describes_translation(name)
        }
        systems = table["tgt_system"].to_pylist() if self._loaded.has("tgt_system") else ["original"] * len(table)
        new_values = {
            "tgt_text": pa.array([corrections[row] for row in rows], table["tgt_text"].type),
            "tgt_system": pa.array([f"{systems[row] or 'original'}+postedit" for row in rows], TEXT),
        }
        table = with_columns(table, {"tgt_system": pa.array(systems, TEXT)})
        joined = pa.concat_tables([table, with_columns(added, blanked | new_values)])
        return joined.take(np.argsort([*range(len(table)), *rows], kind="stable"))

    def _describes_translation(self, name: str) -> bool:
        """Whether a column speaks of the translation, such as a score of it, and so does not hold for a correction."""
        if name in _NEVER_BLANKED:
            return False
        metric_column = self._loaded.metric.column or ""
        if name in (*_ALWAYS_BLANKED, metric_column, metric_column.partition(".")[0]):
            return True
        try:
            values = as_text(self._table[name])
        except pa.ArrowException:  # bytes that are no text
            return False
        if numbered(self._segments, values).max() > self._segments.max():
            return True  # it differs between the candidates of a source
        # Where most sources have one candidate no difference can show, so decimal numbers are taken for scores.
        return _mostly_single(self._segments) and bool(pc.any(pc.match_substring_regex(values, _DECIMAL)).as_py())

    def _with_segment_ids(self, table: pa.Table) -> pa.Table:
        """Sources will differ in their number of candidates, so `rerank` needs a doc_id to tell repeats apart."""
        loaded = self._loaded
        if not loaded.has("doc_id"):
            return table.append_column("doc_id", pa.array(self._segments + 1))
        if loaded.doc_ids_tell_apart(self._segments):
            return table
        if loaded.has(_FORMER_DOC_ID):
            raise UserError(f"The doc_id of {loaded.input.name} does not tell its segments apart. Number them in it.")
        say(f"doc_id does not tell the segments apart, so it now numbers them, and its values are in {_FORMER_DOC_ID}")
        return with_columns(table, {"doc_id": pa.array(self._segments + 1), _FORMER_DOC_ID: table["doc_id"]})


def _segments(loaded: LoadedTable) -> np.ndarray:
    """As `rerank` groups the rows; but in one system's output, a sentence that comes again is another segment."""
    sources = loaded.required_sources
    has_one_system = not loaded.has("tgt_system") or len(loaded.systems.names) == 1
    if has_one_system and _mostly_single(sources) and not loaded.doc_ids_tell_apart(sources):
        return np.arange(len(loaded))
    return candidate_groups(loaded)


def _mostly_single(segments: np.ndarray) -> bool:
    return bool(np.median(np.bincount(segments)) < 2)


def _scoring_columns(loaded: LoadedTable) -> list[str]:
    """What `score` wrote. The corrections lack it, and `score` would refuse to overwrite it in a CSV or JSONL file."""
    names = {"flags", WORD_SCORES}
    for metric, signature in loaded.input.signatures.items():
        names.update(columns_of(metric, signature))
    if not loaded.input.signatures and loaded.has(DEFAULT_METRIC):  # only Parquet says what qe-ray wrote
        names.update((DEFAULT_METRIC, _ERROR_SPANS))
        if loaded.has(_ERROR_SPANS):  # xCOMET writes both, so an mqm_score without spans is the user's
            names.add("mqm_score")
    return [name for name in loaded.table.column_names if name in names]
