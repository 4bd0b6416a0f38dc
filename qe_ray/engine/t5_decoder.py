"""The first step of a T5's decoder, for one logit.

With a single token, self-attention is that token's own value. Cross-attention never projects the encoder's
tokens to keys and values: q·(Kx) is (Kᵀq)·x, and the weighted sum of Vx is V times the weighted sum of x. So
the decoder costs about as much for a sequence as the encoder does for one token.
"""

from __future__ import annotations

import torch
from torch import Tensor
from torch.nn import functional

from qe_ray.engine import t5_layout
from qe_ray.engine.kernels import Kernels
from qe_ray.engine.packing import Batch
from qe_ray.engine.shards import Shards
from qe_ray.engine.t5_layout import T5Settings

_START_TOKEN = 0


class FirstStep:
    """Gives the logit of one token of the vocabulary, for each sequence that the encoder has read."""

    def __init__(self, shape: T5Settings, weights: Shards, kernels: Kernels, token: int) -> None:
        # On a CPU these few rows wait for memory, not for arithmetic, so rounding them would gain little.
        dtype = torch.float32 if kernels.device.type == "cpu" else kernels.dtype
        self.shape, self.dtype = shape, dtype

        def load(names: tuple[str, ...]) -> list[Tensor]:
            norm, *layers = (weights[name] for name in names)
            return [norm.to(kernels.device, torch.float32), *(layer.to(kernels.device, dtype) for layer in layers)]

        self.blocks = []
        for index in range(shape.decoder_layers):
            attention = t5_layout.self_attention_names("decoder", index)
            parts = [(attention.norm, attention.value, attention.out), t5_layout.cross_attention_names(index)]
            self.blocks.append([load(names) for names in (*parts, t5_layout.feed_forward_names("decoder", index))])
        self.start = weights[t5_layout.EMBEDDINGS][_START_TOKEN].to(kernels.device, torch.float32, copy=True)
        self.output = weights[t5_layout.OUTPUT_LAYER][token].to(kernels.device, torch.float32, copy=True)
        self.norm = weights[t5_layout.DECODER_NORM].to(kernels.device, torch.float32, copy=True)

    def __call__(self, encoded: Tensor, batch: Batch) -> Tensor:
        """(tokens, hidden) -> (sequences,)."""
        sequences = len(batch.bounds) - 1
        memory = encoded.new_zeros(sequences, batch.longest, self.shape.hidden, dtype=self.dtype)
        memory[batch.owner, batch.positions] = encoded.to(self.dtype)
        is_padding = torch.arange(batch.longest, device=encoded.device) >= batch.bounds.diff()[:, None, None]
        hidden = self.start.repeat(sequences, 1)
        for self_attention, cross_attention, feed_forward in self.blocks:
            hidden += self._attend_to_itself(hidden, *self_attention)
            hidden += self._attend_to_memory(hidden, memory, is_padding, *cross_attention)
            hidden += self._feed_forward(hidden, *feed_forward)
        return functional.rms_norm(hidden, self.norm.shape, self.norm, self.shape.norm_eps) @ self.output

    def _normalised(self, hidden: Tensor, norm: Tensor) -> Tensor:
        return functional.rms_norm(hidden, norm.shape, norm, self.shape.norm_eps).to(self.dtype)

    def _attend_to_itself(self, hidden: Tensor, norm: Tensor, value: Tensor, out: Tensor) -> Tensor:
        return self._normalised(hidden, norm) @ value.T @ out.T

    def _attend_to_memory(
        self, hidden: Tensor, memory: Tensor, is_padding: Tensor, norm: Tensor, *layers: Tensor
    ) -> Tensor:
        """In the subscripts, s is a sequence, h a head, k a channel of a head and d one of the hidden state."""
        query, key, value, out = layers
        by_head = (self.shape.heads, self.shape.head_size)
        queries = (self._normalised(hidden, norm) @ query.T).unflatten(1, by_head)
        probes = torch.einsum("shk,hkd->shd", queries, key.unflatten(0, by_head))
        attention = (probes @ memory.mT).masked_fill_(is_padding, -torch.inf).softmax(2)
        return torch.einsum("shd,hkd->shk", attention @ memory, value.unflatten(0, by_head)).flatten(1) @ out.T

    def _feed_forward(self, hidden: Tensor, norm: Tensor, gate: Tensor, up: Tensor, down: Tensor) -> Tensor:
        normalised = self._normalised(hidden, norm)
        return (functional.gelu(normalised @ gate.T, approximate="tanh") * (normalised @ up.T)) @ down.T
