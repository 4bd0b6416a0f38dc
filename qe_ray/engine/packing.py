"""Token sequences laid end to end, without padding."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, groupby

import numpy as np
import torch
from torch import Tensor

Tokens = list[int]


@dataclass(frozen=True)
class Batch:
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
