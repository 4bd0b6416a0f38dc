"""How much of its wording a translation shares with the other translations of its source.

This is the harmonic mean of chrF's precision and recall (character 1- to 6-grams, without white space), each
averaged over the other translations. Comparing every two would be quadratic. Instead, the second "th" of a text counts
as another item than the first, so that the n-grams which two texts match are the items which both hold. One pass then
counts the holders of each item, and a second pass looks those counts up.
"""

import numpy as np
import polars as pl

from qe_ray.evaluation.groups import over_groups, sort_within_groups
from qe_ray.evaluation.kernel import Kernel, subroutine

ORDERS = 6
MOST_CHARACTERS = 4000  # of a translation are compared, which bounds the memory that a source needs
_SOURCES_AT_ONCE = 64  # whose texts are held as code points
_IS_SPACE = np.array([chr(code).isspace() for code in range(0x3001)])  # no later character is white space


def agreement(translations: pl.Series, sources: np.ndarray) -> np.ndarray:
    """From 0 to 1. It is 0 for the only translation of a source."""
    order, bounds = sort_within_groups(sources, np.zeros(len(sources)))
    texts, shared = translations.gather(order), np.zeros((len(order), 2))
    size = int(texts.str.len_bytes().clip(upper_bound=MOST_CHARACTERS).to_numpy().sum())
    kernel = _agreement.sized(4 * ORDERS * size)

    def measure(first: int, stop: int) -> None:
        for source in range(first, stop, _SOURCES_AT_ONCE):
            edges = bounds[source : min(source + _SOURCES_AT_ONCE, stop) + 1]
            some_texts = [text[:MOST_CHARACTERS] for text in texts[edges[0] : edges[-1]].to_list()]
            characters = np.frombuffer("".join(some_texts).encode("utf-32-le"), np.int32)
            kernel(characters, np.cumsum([0, *map(len, some_texts)]), edges - edges[0], shared[edges[0] : edges[-1]])

    over_groups(measure, bounds, ORDERS * size // len(order))
    precision, recall = shared[np.argsort(order)].T
    return np.asarray(2 * precision * recall / np.maximum(precision + recall, 1e-12))


@Kernel
def _agreement(characters: np.ndarray, starts: np.ndarray, bounds: np.ndarray, shared: np.ndarray) -> None:
    """`starts` has each row's place among the characters, and `bounds` each source's place among the rows."""
    for source in range(len(bounds) - 1):
        low, high = bounds[source], bounds[source + 1]
        if high - low < 2:
            continue
        text, edges = _without_spaces(characters, starts[low : high + 1])
        ngrams = np.zeros(len(text), np.uint32)
        for size in range(1, ORDERS + 1):
            distinct = _extend(ngrams, text, edges, size)
            _add_matches(ngrams, distinct, edges, size, shared[low:high])


@subroutine
def _without_spaces(characters: np.ndarray, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The characters of these rows, and each row's place among them."""
    text, edges, length = np.empty(starts[-1] - starts[0], np.int32), np.zeros(len(starts), np.int64), 0
    for row in range(len(starts) - 1):
        for character in characters[starts[row] : starts[row + 1]]:
            text[length] = character
            length += character >= len(_IS_SPACE) or not _IS_SPACE[character]
        edges[row + 1] = length
    return text[:length], edges


@subroutine
def _extend(ngrams: np.ndarray, text: np.ndarray, edges: np.ndarray, size: int) -> int:
    """Turns the numbers of the (size - 1)-grams into those of the n-grams, and returns a bound on them."""
    mask = 1
    while mask < 2 * len(text):
        mask = 2 * mask + 1
    # An open-addressed hash table of the n-grams' numbers, which start at 1.
    numbers, keys, count = np.zeros(mask + 1, np.uint32), np.empty(len(text) + 1, np.int64), 0
    for row in range(len(edges) - 1):
        of_row, last_characters = ngrams[edges[row] : edges[row + 1]], text[edges[row] + size - 1 : edges[row + 1]]
        for at in range(len(last_characters)):
            prefix, character = np.int64(of_row[at]), np.int64(last_characters[at])
            key, slot = prefix << 21 | character, (prefix * 40503 + character * 2654435761) & mask
            while numbers[slot] and keys[numbers[slot]] != key:
                slot = (slot + 1) & mask
            if not numbers[slot]:
                count += 1
                numbers[slot], keys[count] = count, key
            of_row[at] = numbers[slot]
    return count + 1


@subroutine
def _add_matches(ngrams: np.ndarray, distinct: int, edges: np.ndarray, size: int, shared: np.ndarray) -> None:
    """Adds one n-gram size's part of each row's precision and recall."""
    rows = len(edges) - 1
    # An n-gram has an item for each of its occurrences in the source. A row takes them in order from the first.
    first_item = np.zeros(distinct + 1, np.uint32)
    for row in range(rows):
        for ngram in ngrams[edges[row] : max(edges[row], edges[row + 1] - size + 1)]:
            first_item[ngram + 1] += 1
    first_item = np.cumsum(first_item).astype(np.uint32)
    next_item, items = first_item.copy(), np.empty(len(ngrams), np.uint32)
    holders, recall_shares = np.zeros(len(ngrams), np.uint32), np.zeros(len(ngrams))
    for row in range(rows):
        of_row = ngrams[edges[row] : max(edges[row], edges[row + 1] - size + 1)]
        items_of_row = items[edges[row] :]
        for at in range(len(of_row)):
            items_of_row[at] = item = next_item[of_row[at]]
            next_item[of_row[at]] += 1
            holders[item] += 1
            recall_shares[item] += 1 / len(of_row)
        for ngram in of_row:
            next_item[ngram] = first_item[ngram]
    for row in range(rows):
        count = edges[row + 1] - edges[row] - size + 1
        if count > 0:
            matches, recalled = 0, 0.0
            for item in items[edges[row] : edges[row] + count]:
                matches += holders[item]
                recalled += recall_shares[item]
            # The row matches itself in full, hence the 1.
            shared[row, 0] += (matches / count - 1) / (ORDERS * (rows - 1))
            shared[row, 1] += (recalled - 1) / (ORDERS * (rows - 1))
