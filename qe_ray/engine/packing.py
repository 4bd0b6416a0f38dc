"""Token sequences laid end to end, without padding."""

from __future__ import annotations

from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, groupby

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from qe_ray.engine.streams import side_by_side
from qe_ray.engine.transfers import upload

Tokens = list[int]

GPU_BATCH_TOKENS = 32768
_STREAM_TOKENS = 512


def _usual_batch_tokens(device: torch.device, has_streams: bool) -> int:
    """Enough to fill the products, and few enough to stay in a processor's cache."""
    if device.type != "cpu":
        return GPU_BATCH_TOKENS
    if has_streams:
        return _STREAM_TOKENS
    return min(1536, 384 * max(2, torch.get_num_threads()))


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

        moved = upload(np.concatenate([ids, positions, owner, bounds]), device)
        parts = moved.split([len(ids)] * 3 + [len(bounds)])
        return cls(parts[0], parts[1], parts[2], parts[3].int(), runs, max(lengths))

    def firsts(self, values: Tensor) -> Tensor:
        return values.index_select(0, self.bounds[:-1])

    def means(self, values: Tensor) -> Tensor:
        """(tokens, width) -> (sequences, width). With `index_add_`, a GPU would add in another order on each run."""
        tokens = torch.arange(len(values), dtype=torch.int32, device=values.device)
        return functional.embedding_bag(tokens, values, self.bounds[:-1], mode="mean")


class Batcher:
    """The base of an encoder: it fills batches with sequences, and makes them smaller when memory runs out."""

    def __init__(self, device: torch.device, precision: str, batch_tokens: int | None, pad_id: int | None) -> None:
        self.device, self.pad_id = device, pad_id
        self.has_streams = precision == "int8"  # its products are so quick that the time between them counts
        self.batch_tokens = batch_tokens or _usual_batch_tokens(device, self.has_streams)
        self.tokens_seen = 0

    def pack(self, sequences: Sequence[Tokens]) -> Batch:
        return Batch.pack(sequences, self.device, self.pad_id)

    def map[T](self, sequences: Sequence[Tokens], compute: Callable[[Batch], T]) -> tuple[list[T], np.ndarray]:
        """Runs `compute` on batches, perhaps on several at once.

        Gives the batches' results, and the place that each sequence has when those are laid end to end.
        """

        def run(indices: list[int]) -> tuple[list[int], T]:
            return indices, compute(self.pack([sequences[index] for index in indices]))

        lengths = [len(sequence) for sequence in sequences]
        waiting, results = self._fill(range(len(sequences)), lengths), []
        threads = torch.get_num_threads()
        if self.has_streams and 1 < threads < len(waiting):
            # The last batch is seldom full. It and any others that would leave cores idle are shared by all threads.
            shared = 1 + (len(waiting) - 1) % threads
            results = side_by_side(run, [waiting.popleft() for _ in range(len(waiting) - shared)])
        while waiting:
            try:
                results.append(run(waiting[0]))
                waiting.popleft()
            except (torch.OutOfMemoryError, MemoryError):
                if len(waiting[0]) == 1:
                    raise
                self.batch_tokens = sum(lengths[index] for index in waiting[0]) // 2
                waiting = self._fill(chain.from_iterable(waiting), lengths)
        self.tokens_seen += sum(lengths)
        order = [index for indices, _ in results for index in indices]
        return [result for _, result in results], np.argsort(order)

    def map_each[T](self, sequences: Sequence[Tokens], compute: Callable[[Batch], Sequence[T]]) -> list[T]:
        """For a `compute` that gives one result for each sequence of its batch. Gives them in the sequences' order."""
        batches, places = self.map(sequences, compute)
        results = list(chain.from_iterable(batches))
        return [results[place] for place in places]

    def _fill(self, indices: Iterable[int], lengths: list[int]) -> deque[list[int]]:
        """Each batch takes the longest sequence that is left, and then the longest ones that still fit."""
        left = sorted(indices, key=lengths.__getitem__)
        batches: deque[list[int]] = deque()
        while left:
            batch = [left.pop()]
            room = self.batch_tokens - lengths[batch[0]]
            while fitting := bisect_right(left, room, key=lengths.__getitem__):
                batch.append(left.pop(fitting - 1))
                room -= lengths[batch[-1]]
            batches.append(batch)
        return batches
