"""BERT, XLM-R and the pre-norm XLM-R XL on packed tokens.

Only products and attention run in the chosen precision. The residual stream and the norms stay in
fp32, which more than halves the drift of bf16. In fp16 a GPU may round the stream too: see `gpu.norm`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from qe_ray.engine.kernels import Kernels, Norm
from qe_ray.engine.layout import EncoderSettings, block_names, embedding_name, outer_norm_name
from qe_ray.engine.packing import Batch, Batcher
from qe_ray.engine.products import Linear
from qe_ray.engine.weights import Weights

Watch = Callable[[int, Tensor], object]  # takes a block's number, from 1, and its (tokens, 3, heads, size) q, k and v


class _Bits(NamedTuple):
    qkv: int
    attention_out: int
    up: int
    down: int


def _int8_bits(index: int, layers: int) -> _Bits:
    """Spends int8's time where it keeps the scores: 10 bits take twice as long as 8, and 7 can take a quarter less.

    Later blocks amplify the errors of the first ones. Higher up, errors in attention's values are the last to matter.
    """
    if index < layers // 12:
        return _Bits(qkv=10, attention_out=10, up=10, down=8)
    if index < layers * 5 / 12:
        return _Bits(qkv=8, attention_out=8, up=8, down=8)
    if index < layers * 7 / 12:
        return _Bits(qkv=8, attention_out=7, up=7, down=7)
    return _Bits(qkv=7, attention_out=7, up=7, down=7)


class Block:
    """Attention and a feed-forward network, each followed by a residual sum and a norm.

    A pre-norm encoder runs the same steps. There, the norm after a sum is the one that opens the next sublayer.
    """

    def __init__(self, load: _Loader, index: int) -> None:
        shape = load.shape
        names = block_names(shape, index)
        bits = _int8_bits(index, shape.layers)
        self.qkv = load.linear(*names.qkv, bits=bits.qkv)
        self.attend = load.kernels.attention(shape.hidden // shape.heads)
        self.attention_out = load.linear(names.attention_out, bits=bits.attention_out)
        self.middle_norm = load.norm(names.feed_forward_norm if shape.pre_norm else names.attention_norm)
        self.up = load.linear(names.up, bits=bits.up, gelu=True)
        self.down = load.linear(names.down, bits=bits.down)
        self.last_norm = load.norm_before(index + 1)

    def __call__(self, hidden: Tensor, qkv: Tensor, batch: Batch, firsts_only: bool) -> tuple[Tensor, Tensor]:
        """All that follows the product `self.qkv`. Gives the residual stream and the next block's input."""
        attended = self.attend(qkv, batch)
        if firsts_only:
            hidden, attended = batch.firsts(hidden), batch.firsts(attended)
        hidden, normed = self.middle_norm(hidden, self.attention_out(attended))
        return self.last_norm(hidden, self.down(self.up(normed)))


class Encoder(Batcher):
    """The embeddings and blocks of one model."""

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
        pad_id = None if shape.kind == "bert" else shape.pad_id
        super().__init__(kernels.device, kernels.precision, batch_tokens, pad_id)
        self.shape, self.kernels = shape, kernels
        self.words = load.stored(embedding_name("word"))  # on a CPU, only the rows in use are read
        if self.device.type != "cpu":
            self.words = self.words.to(self.device, torch.float32 if kernels.dtype.itemsize == 4 else torch.half)
        self.positions = load.exact(embedding_name("position")) + load.exact(embedding_name("token_type"))[0]
        self.first_norm = load.norm_before(0)
        self.blocks = [Block(load, index) for index in range(depth)]

    def layers(self, batch: Batch, firsts_only: bool, watch: Watch | None = None) -> Iterator[Tensor]:
        """The embeddings, then each layer, in fp32 or fp16. With `firsts_only` the top has a row for each sequence."""
        words = self.words.index_select(0, batch.ids).float()
        hidden, normed = self.first_norm(words, self.positions.index_select(0, batch.positions))
        yield hidden
        for number, block in enumerate(self.blocks, 1):
            qkv = block.qkv(normed).unflatten(1, (3, self.shape.heads, -1))
            if watch:
                watch(number, qkv)
            hidden, normed = block(hidden, qkv, batch, firsts_only and number == len(self.blocks))
            yield hidden


class _Loader:
    def __init__(self, shape: EncoderSettings, weights: Weights, prefix: str, kernels: Kernels) -> None:
        self.shape, self.kernels = shape, kernels
        self._weights, self._prefix = weights, prefix

    def stored(self, name: str) -> Tensor:
        return self._weights[self._prefix + name]

    def exact(self, name: str) -> Tensor:
        return self.kernels.exact(self.stored(name))

    def linear(self, *names: str, bits: int, gelu: bool = False) -> Linear:
        weights = [self.stored(f"{name}.weight") for name in names]
        return self.kernels.linear(weights, [self.exact(f"{name}.bias") for name in names], gelu, bits)

    def norm(self, name: str) -> Norm:
        # A pre-norm encoder's outer norm comes last of all, and its result is the encoder's output.
        pre_norm = self.shape.pre_norm and name != outer_norm_name(self.shape)
        weight, bias = self.exact(f"{name}.weight"), self.exact(f"{name}.bias")
        return self.kernels.norm(weight, bias, self.shape.norm_eps, pre_norm)

    def norm_before(self, index: int) -> Norm:
        """The norm that gives block `index` its input. One past the last block stands for the output."""
        if self.shape.pre_norm and index < self.shape.layers:
            return self.norm(block_names(self.shape, index).attention_norm)
        if not self.shape.pre_norm and index > 0:
            return self.norm(block_names(self.shape, index - 1).feed_forward_norm)
        return self.norm(outer_norm_name(self.shape))
