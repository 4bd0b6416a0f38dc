"""How much of its wording a translation shares with the other translations of its source.

This is the harmonic mean of chrF's precision and recall (character 1- to 6-grams, without white space), each
averaged over the other translations. Comparing every two would be quadratic. Instead, the second "th" of a text counts
as another item than the first, so that the n-grams which two texts match are the items which both hold. One pass then
counts the holders of each item, and a second pass looks those counts up.
"""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from qe_ray.evaluation.groups import over_groups, sort_within_groups
from qe_ray.evaluation.kernel import Kernel, subroutine

ORDERS = 6
MOST_CHARACTERS = 4000  # of a translation are compared, which bounds the memory that a source needs
_SOURCES_AT_ONCE = 64  # whose texts are held as code points


def agreement(translations: pa.ChunkedArray, sources: np.ndarray) -> np.ndarray:
    """From 0 to 1. It is 0 for the only translation of a source."""
    order, bounds = sort_within_groups(sources, np.zeros(len(sources)))
    # One array, since Arrow would join the chunks of a column again for every `take`.
    column, shared = pc.fill_null(translations, "").combine_chunks(), np.zeros((len(order), 2))
    lengths = np.minimum(np.asarray(pc.utf8_length(column)), MOST_CHARACTERS)
    kernel = _agreement.sized(4 * ORDERS * int(lengths.sum()))

    def measure(first: int, stop: int) -> None:
        for source in range(first, stop, _SOURCES_AT_ONCE):
            edges = bounds[source : min(source + _SOURCES_AT_ONCE, stop) + 1]
            rows = slice(edges[0], edges[-1])
            texts = ["".join(text[:MOST_CHARACTERS].split()) for text in column.take(order[rows]).to_pylist()]
            characters = np.frombuffer("".join(texts).encode("utf-32-le"), np.int32)
            kernel(characters, np.cumsum([0, *map(len, texts)]), edges - edges[0], shared[rows])

    over_groups(measure, bounds, ORDERS * int(lengths.mean()))
    precision, recall = shared[np.argsort(order)].T
    return np.asarray(2 * precision * recall / np.maximum(precision + recall, 1e-12))


@Kernel
def _agreement(characters: np.ndarray, starts: np.ndarray, bounds: np.ndarray, shared: np.ndarray) -> None:
    """`starts` has each row's place among the characters, and `bounds` each source's place among the rows."""
    for source in range(len(bounds) - 1):
        low, high = bounds[source], bounds[source + 1]
        if high - low < 2:
            continue
        text, edges = characters[starts[low] : starts[high]], starts[low : high + 1] - starts[low]
        ngrams = np.zeros(len(text), np.int64)
        for size in range(1, ORDERS + 1):
            _extend(ngrams, text, edges, size)
            _add_matches(ngrams, edges, size, shared[low:high])


@subroutine
def _extend(ngrams: np.ndarray, text: np.ndarray, edges: np.ndarray, size: int) -> None:
    """Turns the numbers of the (size - 1)-grams into those of the n-grams. Equal n-grams get equal numbers."""
    mask = 1
    while mask < 2 * len(text):
        mask = 2 * mask + 1
    keys, numbers, count = np.full(mask + 1, -1), np.empty(mask + 1, np.int64), 0  # an open-addressed hash table
    for row in range(len(edges) - 1):
        for at in range(edges[row], edges[row + 1] - size + 1):
            character = np.int64(text[at + size - 1])
            key, slot = ngrams[at] << 21 | character, (ngrams[at] * 40503 + character * 2654435761) & mask
            while keys[slot] != key and keys[slot] != -1:
                slot = (slot + 1) & mask
            if keys[slot] == -1:
                keys[slot], numbers[slot] = key, count
                count += 1
            ngrams[at] = numbers[slot]


@subroutine
def _add_matches(ngrams: np.ndarray, edges: np.ndarray, size: int, shared: np.ndarray) -> None:
    """Adds one n-gram size's part of each row's precision and recall."""
    total, rows = len(ngrams), len(edges) - 1
    # An n-gram's first occurrence in a row is the item of its own number. Each item leads to the next occurrence's.
    items, following, item_count = np.empty(total, np.int64), np.full(2 * total, -1), total
    latest_row, latest_item = np.full(total, -1), np.empty(total, np.int64)
    holders, recall_shares = np.zeros(2 * total), np.zeros(2 * total)
    for row in range(rows):
        count = edges[row + 1] - edges[row] - size + 1
        for at in range(edges[row], edges[row] + count):
            item = ngram = ngrams[at]
            if latest_row[ngram] == row:
                if following[latest_item[ngram]] == -1:
                    following[latest_item[ngram]] = item_count
                    item_count += 1
                item = following[latest_item[ngram]]
            latest_row[ngram], latest_item[ngram], items[at] = row, item, item
            holders[item] += 1
            recall_shares[item] += 1 / count
    for row in range(rows):
        count = edges[row + 1] - edges[row] - size + 1
        if count > 0:
            matches = recalled = 0.0
            for at in range(edges[row], edges[row] + count):
                matches += holders[items[at]]
                recalled += recall_shares[items[at]]
            # The row matches itself in full, hence the 1.
            shared[row, 0] += (matches / count - 1) / (ORDERS * (rows - 1))
            shared[row, 1] += (recalled - 1) / (ORDERS * (rows - 1))
