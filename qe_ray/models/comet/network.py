"""The encoder with what COMET puts on top of it: the layer mix, pooling and the heads, all in fp32."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from qe_ray.engine.encoder import Encoder
from qe_ray.engine.kernels import Kernels
from qe_ray.engine.packing import Batch
from qe_ray.engine.weights import Weights
from qe_ray.models.comet.layout import ENCODER_PREFIX, MIX_GAMMA, SPAN_HEAD, head_names, mix_names
from qe_ray.models.comet.settings import Settings

_ACTIVATIONS: dict[str | None, Callable[[Tensor], Tensor]] = {
    "Tanh": torch.tanh,
    "Sigmoid": torch.sigmoid,
    None: lambda values: values,
}


class Encoded(NamedTuple):
    """What the heads need of a batch."""

    sentences: Tensor  # (sequences, hidden)
    span_probabilities: Tensor | None  # (tokens, labels)


class Network:
    """A COMET model's layers on one device."""

    def __init__(self, settings: Settings, weights: Weights, kernels: Kernels, batch_tokens: int | None) -> None:
        def affine(name: str) -> tuple[Tensor, ...]:
            return tuple(kernels.exact(weights[f"{name}.{part}"]) for part in ("weight", "bias"))

        self.settings = settings
        self.shares = _layer_shares(settings, weights)
        self.normalise = settings.layer == "mix" and settings.mix_norm
        self.depth = max([*self.shares, settings.span_layer or 0])
        self.encoder = Encoder(settings.encoder, weights, ENCODER_PREFIX, kernels, self.depth, batch_tokens)
        self.head = [affine(name) for name in head_names(settings)]
        self.span_head = affine(SPAN_HEAD) if settings.span_labels else None

    def encode(self, batch: Batch) -> Encoded:
        settings = self.settings
        pool_first = settings.pool == "cls"
        # The top layer can skip all other tokens unless its statistics or its error spans are needed.
        short_top = pool_first and not self.normalise and self.depth not in (0, settings.span_layer)
        mixed, spans = None, None
        for number, hidden in enumerate(self.encoder.layers(batch, short_top)):
            if self.span_head and number == settings.span_layer:
                spans = functional.linear(hidden.float(), *self.span_head).softmax(1)
            if number not in self.shares:
                continue
            if self.normalise:
                hidden = _standardise(hidden.float(), batch)
            if pool_first and not (short_top and number == self.depth):
                hidden = batch.firsts(hidden)
            share = self.shares[number]
            mixed = hidden.float() * share if mixed is None else mixed.add_(hidden, alpha=share)
        assert mixed is not None
        if pool_first:
            return Encoded(mixed, spans)
        mixed *= (batch.ids != settings.encoder.pad_id)[:, None]  # COMET zeroes a literal <pad>, yet counts it
        return Encoded(batch.means(mixed), spans)

    def embed(self, batch: Batch) -> Tensor:
        return self.encode(batch).sentences

    def compare(self, source: Tensor, translation: Tensor, reference: Tensor | None = None) -> Tensor:
        """The regression models' head, on the embeddings of texts that were encoded apart."""
        against_source = [translation * source, (translation - source).abs()]
        middle = [source]
        if reference is not None:
            middle = [reference, translation * reference, (translation - reference).abs()]
        return self.estimate(torch.cat([translation, *middle, *against_source], dim=1))

    def estimate(self, features: Tensor) -> Tensor:
        for layer in self.head[:-1]:
            features = _ACTIVATIONS[self.settings.activation](functional.linear(features, *layer))
        return _ACTIVATIONS[self.settings.final_activation](functional.linear(features, *self.head[-1]))[:, 0]


def _layer_shares(settings: Settings, weights: Weights) -> dict[int, float]:
    """The weight of each layer that has one."""
    if isinstance(settings.layer, int):
        return {settings.layer: 1.0}
    logits = torch.cat([weights[name].float() for name in mix_names(settings)])
    shares = _sparsemax(logits) if settings.mix == "sparsemax" else logits.softmax(0)
    gamma = weights[MIX_GAMMA].item()
    return {number: gamma * share for number, share in enumerate(shares.tolist()) if share != 0}


def _sparsemax(logits: Tensor) -> Tensor:
    """The nearest point of the simplex (Martins and Astudillo, 2016)."""
    descending = logits.sort(descending=True).values
    thresholds = (descending.cumsum(0) - 1) / torch.arange(1, len(logits) + 1)
    return (logits - thresholds.max()).clamp(min=0)


def _standardise(hidden: Tensor, batch: Batch) -> Tensor:
    """COMET's `layer_norm`: one mean and variance over all the values of a sequence."""
    mean = batch.means(hidden.mean(1, keepdim=True))
    centred = hidden - mean[batch.owner]
    variance = batch.means(torch.linalg.vector_norm(centred, dim=1, keepdim=True).square() / hidden.shape[1])
    return centred.mul_((variance + 1e-12).rsqrt()[batch.owner])
