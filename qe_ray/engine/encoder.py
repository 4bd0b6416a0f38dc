"""BERT, XLM-R and the pre-norm XLM-R XL on packed tokens.

Only products and attention run in the chosen precision. The residual stream and the norms stay in
fp32, which more than halves the drift of bf16.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import torch
from torch import Tensor
from torch.nn import functional

from qe_ray.engine.kernels import AVX2_TILE, Kernels, Linear
from qe_ray.engine.layout import EncoderSettings, block_names, embedding_name, outer_norm_name
from qe_ray.engine.packing import Batch, Tokens
from qe_ray.engine.weights import Weights

T = TypeVar("T")

# Tokens in a batch: enough to fill the products, few enough to stay in a processor's cache.
BATCH_TOKENS = {"cpu": 8 * AVX2_TILE, "cuda": 32768}


class Block:
    def __init__(self, load: _Loader, index: int) -> None:
        names = block_names(load.shape, index)
        self.shape, self.kernels = load.shape, load.kernels
        self.qkv = load.linear(*names.qkv)
        self.attention_out = load.linear(names.attention_out)
        self.attention_norm = load.norm(names.attention_norm)
        self.up = load.linear(names.up, gelu=True)
        self.down = load.linear(names.down)
        self.feed_forward_norm = load.norm(names.feed_forward_norm)

    def __call__(self, hidden: Tensor, batch: Batch, firsts_only: bool) -> Tensor:
        pre_norm = self.shape.pre_norm
        qkv = self.qkv(self.attention_norm(hidden) if pre_norm else hidden)
        attended = self.kernels.attend(qkv[: len(batch.ids)].unflatten(1, (3, self.shape.heads, -1)), batch)
        if firsts_only:
            hidden, attended = self.kernels.pad(batch.firsts(hidden)), batch.firsts(attended)
        hidden = _add(self.attention_out(self.kernels.pad(attended)), hidden)
        if pre_norm:
            return _add(self.down(self.up(self.feed_forward_norm(hidden))), hidden)
        hidden = self.attention_norm(hidden)
        return self.feed_forward_norm(_add(self.down(self.up(hidden)), hidden))


def _add(fresh: Tensor, residual: Tensor) -> Tensor:
    return fresh.add_(residual) if fresh.dtype == residual.dtype else residual + fresh


class Encoder:
    def __init__(
        self,
        shape: EncoderSettings,
        weights: Weights,
        prefix: str,
        kernels: Kernels,
        depth: int,
        batch_tokens: int | None,
    ) -> None:
        """`depth` is the last layer that anything reads; those above it are not even loaded."""
        load = _Loader(shape, weights, prefix, kernels)
        self.shape, self.kernels, self.device = shape, kernels, kernels.device
        self.batch_tokens = batch_tokens or BATCH_TOKENS[self.device.type]
        self.tokens_seen = 0
        self.words = load.stored(embedding_name("word"))  # on a CPU, only the rows in use are read
        if self.device.type == "cuda":
            self.words = self.words.to(self.device, torch.float32 if kernels.dtype.itemsize == 4 else torch.half)
        self.positions = load.exact(embedding_name("position")) + load.exact(embedding_name("token_type"))[0]
        self.outer_norm = load.norm(outer_norm_name(self.shape))
        self.blocks = [Block(load, index) for index in range(depth)]

    def layers(self, batch: Batch, firsts_only: bool) -> Iterator[Tensor]:
        """The embeddings, then each layer. With `firsts_only` the top layer has a row a sequence."""
        hidden = self.words.index_select(0, batch.ids).float()
        hidden += self.positions.index_select(0, batch.positions)
        if not self.shape.pre_norm:
            hidden = self.outer_norm(hidden)
        yield hidden
        hidden = self.kernels.pad(hidden)
        for number, block in enumerate(self.blocks, 1):
            short = firsts_only and number == len(self.blocks)
            hidden = block(hidden, batch, short)
            rows = hidden[: len(batch.bounds) - 1 if short else len(batch.ids)]
            yield self.outer_norm(rows) if self.shape.pre_norm and number == self.shape.layers else rows

    def map(self, sequences: Sequence[Tokens], compute: Callable[[Batch], T]) -> list[tuple[list[int], T]]:
        """Runs `compute` on batches, longest first. Gives each result with its sequences' indices."""
        lengths = [len(sequence) for sequence in sequences]
        waiting = sorted(range(len(sequences)), key=lengths.__getitem__)
        pad_id = None if self.shape.kind == "bert" else self.shape.pad_id
        results = []
        while waiting:
            indices = [waiting.pop()]
            tokens = lengths[indices[0]]
            while fitting := bisect_right(waiting, self.batch_tokens - tokens, key=lengths.__getitem__):
                indices.append(waiting.pop(fitting - 1))
                tokens += lengths[indices[-1]]
            try:
                batch = Batch.pack([sequences[index] for index in indices], self.device, pad_id)
                results.append((indices, compute(batch)))
                self.tokens_seen += tokens
            except (torch.OutOfMemoryError, MemoryError):
                if len(indices) == 1:
                    raise
                self.batch_tokens = tokens // 2
                waiting = sorted(waiting + indices, key=lengths.__getitem__)
        return results


class _Loader:
    def __init__(self, shape: EncoderSettings, weights: Weights, prefix: str, kernels: Kernels) -> None:
        self.shape, self.kernels = shape, kernels
        self._weights, self._prefix = weights, prefix

    def stored(self, name: str) -> Tensor:
        return self._weights[self._prefix + name]

    def exact(self, name: str) -> Tensor:
        return self.stored(name).to(self.kernels.device, torch.float32, copy=True)

    def linear(self, *names: str, gelu: bool = False) -> Linear:
        weights = [self.stored(f"{name}.weight") for name in names]
        return self.kernels.linear(weights, [self.exact(f"{name}.bias") for name in names], gelu)

    def norm(self, name: str) -> Callable[[Tensor], Tensor]:
        weight, bias, eps = self.exact(f"{name}.weight"), self.exact(f"{name}.bias"), self.shape.norm_eps
        return lambda hidden: functional.layer_norm(hidden, weight.shape, weight, bias, eps)
