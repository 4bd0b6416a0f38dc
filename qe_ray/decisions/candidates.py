"""Which rows compete for one line of the output.

Test sets repeat sentences such as "Thank you.". If the candidates of both were pooled, one line would be
lost and every later line would shift, so a repeat is either told apart or refused.
"""

import re

import numpy as np
import polars as pl

from qe_ray.errors import UserError
from qe_ray.tables.columns import fold
from qe_ray.tables.labels import numbered
from qe_ray.tables.loaded import LoadedTable

_SEGMENT_ID = re.compile(r"(.*_)?(id|idx|index|no|num|number)|(seg|sent|sentence|segment|line)(id)?")
_FEWEST_REGULAR_SOURCES = 4


def candidate_groups(loaded: LoadedTable) -> np.ndarray:
    """A number for each row's segment, counted in order of first appearance."""
    sources = loaded.required_sources
    if not loaded.has("src_text") or loaded.doc_ids_tell_apart(sources):
        return sources
    _refuse_unused_id(loaded, sources)
    if loaded.has("tgt_system"):
        _refuse_edited_source(loaded, sources)
        sources = _split_by_occurrence(sources, loaded.systems.codes)
    if (repeated := _repeated_source(sources)) is not None:
        raise UserError(
            f"{_last_place(loaded, sources, repeated)} seems to stand for more than one segment, and one pick for "
            "them all would shift the later lines. Add a doc_id column that numbers the segments."
        )
    return sources


def _refuse_unused_id(loaded: LoadedTable, sources: np.ndarray) -> None:
    """Refuses a table in which another column numbers the segments, and finds more of them than the texts do."""
    for name in loaded.table.column_names:
        if name == "doc_id" or not _SEGMENT_ID.fullmatch(fold(name)):
            continue
        ids = numbered(loaded.pairs.codes, loaded.doc_ids, loaded.table[name])
        segments = pl.DataFrame({"id": ids, "source": sources}).unique()
        has_one_text_each = segments["id"].is_unique().all()
        if has_one_text_each and segments["source"].n_unique() < len(segments) < len(loaded):
            repeated = segments["source"].mode().sort()[0]
            raise UserError(
                f"{_last_place(loaded, sources, repeated)} occurs under more than one {name}, and one pick for them "
                f"all would shift the later lines. Pass --column doc_id={name}."
            )


def _refuse_edited_source(loaded: LoadedTable, sources: np.ndarray) -> None:
    """If no system has two rows for any doc_id, then doc_id numbers the segments, and each should have one text."""
    if not loaded.has("doc_id") or "" in loaded.doc_ids:
        return
    rows = pl.DataFrame({"segment": loaded.groups, "system": loaded.systems.codes, "source": sources})
    if rows.n_unique(["segment", "system"]) == len(rows):
        row = rows.select((pl.col("source") != pl.col("source").first().over("segment")).arg_max()).item()
        raise UserError(
            f"{loaded.where(row)}: src_text differs from that of an earlier row with the doc_id {loaded.doc_ids[row]}, "
            "and a pick for each text would shift the later lines. Make the texts the same, or the doc_ids different."
        )


def _split_by_occurrence(sources: np.ndarray, systems: np.ndarray) -> np.ndarray:
    """Where systems give one translation a segment, each one's second row for a text is a second segment."""
    rows = pl.DataFrame({"source": sources, "system": systems})
    repeats = rows.group_by("source", "system").len()["len"]
    if repeats.median() != 1 or repeats.max() == 1:
        return sources
    rows = rows.with_columns(
        occurrence=pl.int_range(pl.len()).over("source", "system"), repeats=pl.len().over("source", "system")
    )
    is_regular = (pl.col("repeats").n_unique() == 1) & (pl.col("system").n_unique() > 1)
    return numbered(*rows.select("source", pl.when(is_regular.over("source")).then("occurrence").otherwise(0)))


def _repeated_source(sources: np.ndarray) -> int | None:
    """A source whose rows, by their number or their places, look like the candidates of several segments."""
    sizes = np.bincount(sources)
    runs = np.bincount(sources[np.diff(sources, prepend=-1) != 0])  # stretches of adjacent rows
    is_in_blocks = len(sources) >= 1.5 * runs.sum()
    if is_in_blocks and runs.max() > runs.min():
        return int(runs.argmax())
    usual = sizes.min()
    if usual == 1 or sizes.max() == usual or (sizes % usual).any():
        return None
    is_regular = len(sizes) >= _FEWEST_REGULAR_SOURCES and np.median(sizes) == usual
    return int(sizes.argmax()) if is_regular or runs.max() > runs.min() else None


def _last_place(loaded: LoadedTable, sources: np.ndarray, source: int) -> str:
    row = int(np.flatnonzero(sources == source)[-1])
    return f"{loaded.where(row)}: the source {(loaded.table['src_text'][row].as_py() or '')[:40]!r}"
