"""The shape of a T5 of version 1.1, such as mT5, and the names and shapes of its weights. Imports no torch."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

from qe_ray.engine.layout import Shapes

EMBEDDINGS, OUTPUT_LAYER = "shared.weight", "lm_head.weight"
POSITION_BIAS = "encoder.block.0.layer.0.SelfAttention.relative_attention_bias.weight"
ENCODER_NORM, DECODER_NORM = "encoder.final_layer_norm.weight", "decoder.final_layer_norm.weight"


@dataclass(frozen=True)
class T5Settings:
    """What a T5's config.json says of its shape."""

    layers: int
    decoder_layers: int
    hidden: int
    heads: int
    head_size: int
    intermediate: int
    vocabulary: int
    buckets: int
    max_distance: int
    norm_eps: float

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> T5Settings:
        return cls(
            layers=config["num_layers"],
            decoder_layers=config.get("num_decoder_layers") or config["num_layers"],
            hidden=config["d_model"],
            heads=config["num_heads"],
            head_size=config["d_kv"],
            intermediate=config["d_ff"],
            vocabulary=config["vocab_size"],
            buckets=config.get("relative_attention_num_buckets", 32),
            max_distance=config.get("relative_attention_max_distance", 128),
            norm_eps=config.get("layer_norm_epsilon", 1e-6),
        )

    @property
    def flops_per_token(self) -> int:
        """In the encoder's linear layers, which are nearly all of the work."""
        return 2 * self.layers * self.hidden * (4 * self.heads * self.head_size + 3 * self.intermediate)


class AttentionNames(NamedTuple):
    """The names of the weights of an attention layer."""

    norm: str
    query: str
    key: str
    value: str
    out: str


class FeedForwardNames(NamedTuple):
    """The names of the weights of a feed-forward layer."""

    norm: str
    gate: str
    up: str
    down: str


def self_attention_names(stack: str, index: int) -> AttentionNames:
    """`stack` is "encoder" or "decoder"."""
    return _attention_names(f"{stack}.block.{index}.layer.0", "SelfAttention")


def cross_attention_names(index: int) -> AttentionNames:
    return _attention_names(f"decoder.block.{index}.layer.1", "EncDecAttention")


def _attention_names(prefix: str, kind: str) -> AttentionNames:
    return AttentionNames(f"{prefix}.layer_norm.weight", *(f"{prefix}.{kind}.{part}.weight" for part in "qkvo"))


def feed_forward_names(stack: str, index: int) -> FeedForwardNames:
    prefix = f"{stack}.block.{index}.layer.{1 if stack == 'encoder' else 2}"
    layers = (f"{prefix}.DenseReluDense.{part}.weight" for part in ("wi_0", "wi_1", "wo"))
    return FeedForwardNames(f"{prefix}.layer_norm.weight", *layers)


def t5_shapes(settings: T5Settings) -> Shapes:
    hidden, inner, intermediate = settings.hidden, settings.heads * settings.head_size, settings.intermediate
    attention = [(hidden,), (inner, hidden), (inner, hidden), (inner, hidden), (hidden, inner)]
    feed_forward = [(hidden,), (intermediate, hidden), (intermediate, hidden), (hidden, intermediate)]
    shapes: Shapes = {EMBEDDINGS: (settings.vocabulary, hidden), OUTPUT_LAYER: (settings.vocabulary, hidden)}
    shapes |= {POSITION_BIAS: (settings.buckets, settings.heads), ENCODER_NORM: (hidden,), DECODER_NORM: (hidden,)}
    for stack, layers in (("encoder", settings.layers), ("decoder", settings.decoder_layers)):
        for index in range(layers):
            shapes.update(zip(self_attention_names(stack, index), attention, strict=True))
            shapes.update(zip(feed_forward_names(stack, index), feed_forward, strict=True))
    for index in range(settings.decoder_layers):
        shapes.update(zip(cross_attention_names(index), attention, strict=True))
    return shapes
