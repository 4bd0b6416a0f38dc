"""Word scores and error spans against the spans that people marked as errors.

The measures of word scores are those of the Eval4NLP 2021 task on explainable quality estimation: each is taken
within a segment, and averaged over the segments that have both right and wrong words.
"""

import numpy as np
import polars as pl

from qe_ray.evaluation.tau import ratio


def word_errors(words: pl.DataFrame, human_spans: pl.DataFrame) -> np.ndarray:
    """For each word, whether it overlaps a human span. Both frames have `row`, `start` and `end`."""
    spans = human_spans.select("row", span_start="start", span_end="end")
    overlap = pl.min_horizontal("end", "span_end") > pl.max_horizontal("start", "span_start")
    wrong = words.with_row_index("word").join(spans.drop_nulls(), on="row").filter(overlap)
    return np.isin(np.arange(len(words)), wrong["word"].to_numpy())


def segment_measures(rows: np.ndarray, weights: np.ndarray, is_error: np.ndarray) -> pl.DataFrame:
    """`row`, `auc` and `recall_at_k` for each segment that has both right and wrong words.

    The arrays have an entry for each word.
    K is the segment's number of wrong words. Words of equal weight share their places, as in a random order.
    """
    weight, wrong = pl.col("weight"), pl.col("wrong")
    errors, others = wrong.sum(), (~wrong).sum().cast(pl.Float64)
    first_place, last_place = (weight.rank(end, descending=True).cast(pl.Float64) for end in ("min", "max"))
    among_top_k = ((errors - first_place + 1) / (last_place - first_place + 1)).clip(0, 1)
    return (
        pl.DataFrame({"row": rows, "weight": weights, "wrong": is_error})
        .filter(wrong.any().over("row") & ~wrong.all().over("row"))
        .group_by("row", maintain_order=True)
        .agg(
            auc=((weight.rank() * wrong).sum() / errors - (errors + 1) / 2) / others,
            recall_at_k=(among_top_k * wrong).sum() / errors,
        )
    )


def marked_characters(spans: pl.DataFrame, lengths: np.ndarray) -> np.ndarray:
    """A mask over the characters of all the texts, one after another. Spans without offsets mark nothing."""
    rows, starts, ends = spans.select("row", "start", "end").drop_nulls().to_numpy().T
    offsets, changes = np.cumsum(lengths) - lengths, np.zeros(lengths.sum() + 1, np.int32)
    starts = np.clip(starts, 0, lengths[rows])
    np.add.at(changes, offsets[rows] + starts, 1)
    np.add.at(changes, offsets[rows] + np.clip(ends, starts, lengths[rows]), -1)
    return np.asarray(np.cumsum(changes, dtype=np.int32)[:-1] > 0)


def character_f1(predicted: np.ndarray, human: np.ndarray, word_lengths: np.ndarray) -> dict[str, float]:
    """F1 over the characters of all segments, beside that of two baselines which mark as many characters.

    One marks them at random, and the other marks the longest words. Each array has an entry for each character.
    """
    marked, errors = int(predicted.sum()), int(human.sum())
    sizes, wrong = np.bincount(word_lengths)[::-1], np.bincount(word_lengths, human)[::-1]
    hits = {
        "char_f1": (predicted & human).sum(),
        "char_f1_chance": marked * errors / max(len(human), 1),
        "char_f1_long_words": np.interp(marked, np.cumsum([0, *sizes]), np.cumsum([0, *wrong])),
    }
    return {name: float(ratio(2 * np.array(count), np.array(marked + errors))) for name, count in hits.items()}
