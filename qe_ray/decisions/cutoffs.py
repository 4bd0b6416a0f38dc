"""The k-th highest score of each language pair, exactly, without holding the scores in memory.

This is a radix selection. Each pass over the scores counts one more byte of them, from the most significant
down, and so settles that byte of the score sought.
"""

from collections.abc import Callable, Iterable

import numpy as np

Chunks = Callable[[], Iterable[tuple[np.ndarray, np.ndarray]]]  # starts a pass: (merits, their pairs' numbers)

_SIGN_BIT = np.uint64(1 << 63)


class Cutoffs:
    """Knows where the best `quotas[pair]` rows of each pair end. The earlier row wins a draw."""

    def __init__(self, chunks: Chunks, quotas: np.ndarray) -> None:
        pair_count = len(quotas)
        self._last_keys = np.zeros(pair_count, np.uint64)  # of the worst row that is admitted
        self._places = quotas.astype(np.int64)  # left for the rows whose key is not yet known to be lower
        for shift in np.arange(56, -1, -8, dtype=np.uint64):
            counts = np.zeros(pair_count * 256, np.int64)
            for merits, pairs in chunks():
                # Where the higher bytes are those settled so far, this leaves only the byte to count.
                next_bytes = (_keys(merits) ^ self._last_keys[pairs]) >> shift
                in_play = next_bytes < 256
                np.add.at(counts, pairs[in_play] * 256 + next_bytes[in_play].astype(np.int64), 1)
            up_to_byte = counts.reshape(pair_count, 256).cumsum(axis=1)
            filled = up_to_byte[:, :-1] < self._places[:, None]
            self._places -= np.where(filled, up_to_byte[:, :-1], 0).max(axis=1)
            self._last_keys |= filled.sum(axis=1).astype(np.uint64) << shift

    def admit(self, merits: np.ndarray, pairs: np.ndarray) -> np.ndarray:
        """A mask. Call it once for each chunk, in order, since rows that draw use up the last places."""
        keys, last_keys = _keys(merits), self._last_keys[pairs]
        admitted, drawing = keys < last_keys, np.flatnonzero(keys == last_keys)
        for pair in np.unique(pairs[drawing]):
            winners = drawing[pairs[drawing] == pair][: self._places[pair]]
            admitted[winners] = True
            self._places[pair] -= len(winners)
        return np.asarray(admitted)


def _keys(merits: np.ndarray) -> np.ndarray:
    """Integers that rise as the merits fall."""
    bits = (0.0 - merits).view(np.uint64)  # this also makes -0.0 and 0.0 one value
    return np.where(bits & _SIGN_BIT, ~bits, bits | _SIGN_BIT)
