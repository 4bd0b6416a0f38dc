"""From the scores of rows to the score of a system: their mean, or for BLEU and chrF the corpus figure."""

import numpy as np
import polars as pl
import pyarrow as pa

from qe_ray.errors import UserError
from qe_ray.evaluation.corpus import BLEU_COUNTS, CHRF_COUNTS, COUNTS, corpus_score
from qe_ray.signature import Signature, detail_column
from qe_ray.tables.columns import is_text


def system_scores(table: pa.Table, column: str) -> dict[str, float | None]:
    """The score of each tgt_system in order of appearance, over all its scored rows. None if it has none."""
    rows = pl.DataFrame({"system": table["tgt_system"], "score": table[column]}).fill_nan(None)
    counts = ngram_counts(table, column, rows["score"].is_not_null().to_numpy())
    if counts is None:
        return dict(rows.group_by("system", maintain_order=True).mean().rows())
    by_system = rows.hstack(counts).group_by("system", maintain_order=True)
    totals = by_system.agg(pl.col("score").count(), pl.col(counts.columns).sum())
    return {system: float(corpus_score(np.array(sums))) if scored else None for system, scored, *sums in totals.rows()}


def ngram_counts(
    table: pa.Table, column: str, scored: np.ndarray, signature: Signature | None = None
) -> pl.DataFrame | None:
    """The counts behind a column of BLEU or chrF, a column for each. None for any other metric.

    The counts are known by their column's name, so they outlive a conversion that drops the signature.
    """
    name = detail_column(column, COUNTS)
    way_out = f"The corpus figure of {column} is computed from it. Score the table again, and keep that column."
    if name not in table.column_names:
        if signature and COUNTS in signature.details:
            raise UserError(f"The table has no column {name}. {way_out}")
        return None
    try:
        lists = pl.Series(table[name])
        if is_text(table[name].type):  # as a CSV file holds it
            lists = lists.replace("", None).str.json_decode(pl.List(pl.Float64))
        lists = lists.cast(pl.List(pl.Float64))
        lengths = lists.list.len().filter(scored).unique().to_list()
    except pl.exceptions.PolarsError:
        lengths = []
    if lengths not in ([BLEU_COUNTS], [CHRF_COUNTS]):
        raise UserError(f"The column {name} does not hold the n-gram counts that qe-ray wrote there. {way_out}")
    return pl.DataFrame({f"count {index}": lists.list.get(index, null_on_oob=True) for index in range(lengths[0])})
