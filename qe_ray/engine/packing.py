"""Token sequences laid end to end, without padding."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain, groupby
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

Tokens = list[int]
T = TypeVar("T")

GPU_BATCH_TOKENS = 32768


def usual_batch_tokens(device: torch.device, is_int8: bool = False) -> int:
    """Enough to fill the products, and few enough to stay in a processor's cache, which matters most in int8."""
    if device.type != "cpu":
        return GPU_BATCH_TOKENS
    return min(1536, (192 if is_int8 else 384) * max(2, torch.get_num_threads()))


@dataclass(frozen=True)
class Batch:
    """The sequences that go through an encoder together. Each tensor but `bounds` has an entry for each token."""

    ids: Tensor
    positions: Tensor
    owner: Tensor  # the sequence of each token
    bounds: Tensor  # where each sequence starts, then the total; int32
    runs: list[tuple[int, int, int]]  # (first token, sequences, length) of neighbours of one length
    longest: int

    @classmethod
    def pack(cls, sequences: Sequence[Tokens], device: torch.device, pad_id: int | None) -> Batch:
        """With `pad_id`, positions count as RoBERTa's do: from pad_id + 1, passing over that token."""
        lengths = [len(sequence) for sequence in sequences]
        bounds = np.cumsum([0, *lengths])
        ids = np.fromiter(chain.from_iterable(sequences), np.int64, bounds[-1])
        owner = np.repeat(np.arange(len(lengths)), lengths)
        if pad_id is None:
            positions = np.arange(len(ids)) - bounds[owner]
        else:
            counted = np.concatenate([[0], np.cumsum(ids != pad_id)])
            positions = (counted[1:] - counted[bounds[owner]]) * (ids != pad_id) + pad_id
        runs, start = [], 0
        for length, same in groupby(lengths):
            runs.append((start, count := len(list(same)), length))
            start += count * length

        host = torch.from_numpy(np.concatenate([ids, positions, owner, bounds]))
        moved = (host.pin_memory() if device.type == "cuda" else host).to(device, non_blocking=True)
        parts = moved.split([len(ids)] * 3 + [len(bounds)])
        return cls(parts[0], parts[1], parts[2], parts[3].int(), runs, max(lengths))

    def firsts(self, values: Tensor) -> Tensor:
        return values.index_select(0, self.bounds[:-1])

    def means(self, values: Tensor) -> Tensor:
        """(tokens, width) -> (sequences, width)."""
        sums = values.new_zeros(len(self.bounds) - 1, values.shape[1]).index_add_(0, self.owner, values)
        return sums / self.bounds.diff()[:, None]


class Batcher:
    """The base of an encoder: it fills batches with sequences, and makes them smaller when memory runs out."""

    def __init__(self, device: torch.device, batch_tokens: int | None, pad_id: int | None) -> None:
        self.device, self.pad_id = device, pad_id
        self.batch_tokens = batch_tokens or usual_batch_tokens(device)
        self.tokens_seen = 0

    def pack(self, sequences: Sequence[Tokens]) -> Batch:
        return Batch.pack(sequences, self.device, self.pad_id)

    def map(self, sequences: Sequence[Tokens], compute: Callable[[Batch], T]) -> list[tuple[list[int], T]]:
        """Runs `compute` on batches, longest first. Gives each result with its sequences' indices."""
        lengths = [len(sequence) for sequence in sequences]
        waiting = sorted(range(len(sequences)), key=lengths.__getitem__)
        results = []
        while waiting:
            indices = [waiting.pop()]
            tokens = lengths[indices[0]]
            while fitting := bisect_right(waiting, self.batch_tokens - tokens, key=lengths.__getitem__):
                indices.append(waiting.pop(fitting - 1))
                tokens += lengths[indices[-1]]
            try:
                batch = self.pack([sequences[index] for index in indices])
                results.append((indices, compute(batch)))
                self.tokens_seen += tokens
            except (torch.OutOfMemoryError, MemoryError):
                if len(indices) == 1:
                    raise
                self.batch_tokens = tokens // 2
                waiting = sorted(waiting + indices, key=lengths.__getitem__)
        return results
