"""The first step of a T5's decoder, for one logit.

With a single token, self-attention is that token's own value. Cross-attention never projects the encoder's
tokens to keys and values: q·(Kx) is (Kᵀq)·x, and the weighted sum of Vx is V times the weighted sum of x. So
the decoder does about as much arithmetic for a sequence as the encoder does for one token.
"""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional

from qe_ray.engine import t5_layout
from qe_ray.engine.kernels import Kernels
from qe_ray.engine.packing import Batch
from qe_ray.engine.products import Linear, fastest_product
from qe_ray.engine.shards import Shards
from qe_ray.engine.t5_layout import T5Settings
from qe_ray.engine.t5_steps import gate

_START_TOKEN = 0


class FirstStep:
    """Gives the logit of one token of the vocabulary, for each sequence that the encoder has read."""

    def __init__(self, shape: T5Settings, weights: Shards, kernels: Kernels, token: int) -> None:
        load = _Loader(shape, weights, kernels)
        self.dtype = load.dtype
        self.blocks = [_Block(load, index) for index in range(shape.decoder_layers)]
        self.start = kernels.exact(weights[t5_layout.EMBEDDINGS][_START_TOKEN])
        self.norm = load.norm(t5_layout.DECODER_NORM, torch.float32)
        self.output = kernels.exact(weights[t5_layout.OUTPUT_LAYER][token])

    def __call__(self, encoded: Tensor, batch: Batch) -> Tensor:
        """(tokens, hidden) -> (sequences,)."""
        sequences = len(batch.bounds) - 1
        memory = encoded.new_zeros(sequences, batch.longest, encoded.shape[1], dtype=self.dtype)
        memory[batch.owner, batch.positions] = encoded.to(self.dtype)
        is_padding = torch.arange(batch.longest, device=encoded.device) >= batch.bounds.diff()[:, None, None]
        hidden = self.start.repeat(sequences, 1)
        for block in self.blocks:
            hidden = block(hidden, memory, is_padding)
        return self.norm(hidden) @ self.output


class _Block:
    """One block of the decoder, for the single token of each sequence."""

    def __init__(self, load: _Loader, index: int) -> None:
        itself, cross = t5_layout.self_attention_names("decoder", index), t5_layout.cross_attention_names(index)
        feed_forward = t5_layout.feed_forward_names("decoder", index)
        self.self_norm = load.norm(itself.norm, load.dtype)
        self.self_value, self.self_out = load.linear(itself.value), load.linear(itself.out)
        self.cross_norm = load.norm(cross.norm, load.dtype)
        self.query, self.cross_out = load.linear(cross.query), load.linear(cross.out)
        self.keys, self.values = load.by_head(cross.key), load.by_head(cross.value)
        self.feed_forward_norm = load.norm(feed_forward.norm, load.dtype)
        self.gate_and_up, self.down = load.linear(feed_forward.gate, feed_forward.up), load.linear(feed_forward.down)

    def __call__(self, hidden: Tensor, memory: Tensor, is_padding: Tensor) -> Tensor:
        """In the subscripts, s is a sequence, h a head, k a channel of a head and d one of the hidden state."""
        hidden = hidden + self.self_out(self.self_value(self.self_norm(hidden)))

        queries = self.query(self.cross_norm(hidden)).unflatten(1, self.keys.shape[:2])
        probes = torch.einsum("shk,hkd->shd", queries, self.keys)
        attention = (probes @ memory.mT).masked_fill_(is_padding, -torch.inf).softmax(2)
        hidden += self.cross_out(torch.einsum("shd,hkd->shk", attention @ memory, self.values).flatten(1))

        return hidden + self.down(gate(self.gate_and_up(self.feed_forward_norm(hidden))))


class _Loader:
    """Builds the decoder's layers from the weights of these names."""

    def __init__(self, shape: T5Settings, weights: Shards, kernels: Kernels) -> None:
        self._shape, self._weights, self._kernels, self._device = shape, weights, kernels, kernels.device
        # On a CPU the decoder stays in fp32: it is a small share of the work, and its errors reach the score directly.
        self.dtype = torch.float32 if self._device.type == "cpu" else kernels.dtype
        self._product = fastest_product(self._device, self.dtype)

    def linear(self, *names: str) -> Linear:
        parts = [self._weights[name].to(self._device, self.dtype) for name in names]
        return self._product(torch.cat(parts) if len(parts) > 1 else parts[0].contiguous(), None, False)

    def by_head(self, name: str) -> Tensor:
        return self._weights[name].to(self._device, self.dtype).unflatten(0, (self._shape.heads, -1))

    def norm(self, name: str, dtype: torch.dtype) -> Linear:
        weight, eps = self._kernels.exact(self._weights[name]), self._shape.norm_eps
        return lambda hidden: functional.rms_norm(hidden, weight.shape, weight, eps).to(dtype)
