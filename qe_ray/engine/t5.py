"""The encoder of a T5 of version 1.1, such as mT5, on packed tokens.

As in the BERT encoder, only products and attention run in the chosen precision, and the residual stream is fp32.
"""

import math
from collections import deque
from collections.abc import Iterator

import torch
from torch import Tensor

from qe_ray.engine import t5_layout
from qe_ray.engine.attention import BIAS_MARGIN
from qe_ray.engine.encoder import Watch
from qe_ray.engine.kernels import Kernels, Norm
from qe_ray.engine.packing import Batch, Batcher
from qe_ray.engine.shards import Shards
from qe_ray.engine.t5_layout import T5Settings
from qe_ray.engine.t5_steps import fastest_gate, fastest_rms_norm


class T5Block:
    """Attention and a gated feed-forward network. Each ends with a residual sum and the norm of the next sublayer."""

    def __init__(self, shape: T5Settings, weights: Shards, kernels: Kernels, index: int) -> None:
        attention = t5_layout.self_attention_names("encoder", index)
        feed_forward = t5_layout.feed_forward_names("encoder", index)
        query = weights[attention.query] * math.sqrt(shape.head_size)  # the kernels divide by this, and T5 does not
        self.qkv = kernels.linear([query, weights[attention.key], weights[attention.value]])
        self.attend = kernels.attention(shape.head_size, with_bias=True)
        self.attention_out = kernels.linear([weights[attention.out]])
        self.middle_norm = _rms_norm(shape, weights[feed_forward.norm], kernels, kernels.product_dtype)
        self.gate_and_up = kernels.linear([weights[feed_forward.gate], weights[feed_forward.up]])
        self.gate = fastest_gate(kernels.device, kernels.product_dtype, shape.intermediate)
        # A trained T5 of the large size loses its scores if the gated activations are rounded, even to 10 bits.
        self.down = kernels.linear([weights[feed_forward.down]], bits=None)
        if index + 1 < shape.layers:
            next_norm = weights[t5_layout.self_attention_names("encoder", index + 1).norm]
            self.last_norm = _rms_norm(shape, next_norm, kernels, kernels.product_dtype)
        else:
            self.last_norm = _rms_norm(shape, weights[t5_layout.ENCODER_NORM], kernels, torch.float32)

    def __call__(self, hidden: Tensor, qkv: Tensor, batch: Batch, bias: Tensor) -> tuple[Tensor, Tensor]:
        """All that follows the product `self.qkv`. Gives the residual stream and the next block's input."""
        hidden, normed = self.middle_norm(hidden, self.attention_out(self.attend(qkv, batch, bias)))
        return self.last_norm(hidden, self.down(self.gate(self.gate_and_up(normed))))


class T5Encoder(Batcher):
    """The embeddings and blocks of one model, for sequences of up to `longest` tokens."""

    def __init__(
        self, shape: T5Settings, weights: Shards, kernels: Kernels, longest: int, batch_tokens: int | None
    ) -> None:
        super().__init__(kernels.device, kernels.precision, batch_tokens, pad_id=None)
        self.shape, self.kernels = shape, kernels
        self.words = weights[t5_layout.EMBEDDINGS]  # on a CPU, only the rows in use are read
        if self.device.type != "cpu":
            self.words = self.words.to(self.device, kernels.dtype)
        buckets = _buckets(shape, reach=longest + BIAS_MARGIN)
        self.bias = weights[t5_layout.POSITION_BIAS][buckets].T.contiguous().to(self.device, torch.float32)
        first_norm = weights[t5_layout.self_attention_names("encoder", 0).norm]
        self.first_norm = _rms_norm(shape, first_norm, kernels, kernels.product_dtype)
        self.blocks = [T5Block(shape, weights, kernels, index) for index in range(shape.layers)]

    def layers(self, batch: Batch, firsts_only: bool = False, watch: Watch | None = None) -> Iterator[Tensor]:
        """As `Encoder.layers`, but each layer is normalised, so that the last one is the encoder's output."""
        words = self.words.index_select(0, batch.ids).float()
        hidden, normed = self.first_norm(words, torch.zeros_like(words, dtype=self.kernels.product_dtype))
        yield normed
        for number, block in enumerate(self.blocks, 1):
            qkv = block.qkv(normed).unflatten(1, (3, self.shape.heads, -1))
            if watch:
                watch(number, qkv)
            hidden, normed = block(hidden, qkv, batch, self.bias)
            yield batch.firsts(normed) if firsts_only and number == len(self.blocks) else normed

    def encode(self, batch: Batch) -> Tensor:
        """(tokens, hidden), in fp32."""
        return deque(self.layers(batch), maxlen=1).pop()


def _rms_norm(shape: T5Settings, stored_weight: Tensor, kernels: Kernels, dtype: torch.dtype) -> Norm:
    weight = kernels.exact(stored_weight)
    function = fastest_rms_norm(kernels.device, kernels.product_dtype, dtype, shape.hidden, shape.norm_eps)
    return lambda residual, update: function(residual, update, weight, shape.norm_eps, dtype)


def _buckets(shape: T5Settings, reach: int) -> Tensor:
    """The row of the bias table for each key, from `reach` tokens before the query to as many after it.

    Each direction has half of the rows. Half of those stand for one distance each, and the others for ranges
    that grow geometrically up to `max_distance`. The rounding of fp32 decides their edges, as in training.
    """
    offsets = torch.arange(-reach, reach + 1)
    distances, per_direction = offsets.abs(), shape.buckets // 2
    exact = per_direction // 2
    progress = (distances.clamp(min=exact).float() / exact).log() / math.log(shape.max_distance / exact)
    far = (exact + (progress * (per_direction - exact)).long()).clamp(max=per_direction - 1)
    buckets = torch.where(distances < exact, distances, far)
    return torch.where(offsets > 0, buckets + per_direction, buckets)
