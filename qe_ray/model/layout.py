"""The names and shapes of the weights that a model's settings call for."""

from __future__ import annotations

from itertools import pairwise
from typing import NamedTuple

from qe_ray.model.settings import COSINE, REFERENCELESS, REGRESSION, EncoderSettings, Settings

Shapes = dict[str, tuple[int, ...]]

MIX_GAMMA = "layerwise_attention.gamma"
SPAN_HEAD = "hidden2tag"


class BlockNames(NamedTuple):
    qkv: tuple[str, ...]
    attention_out: str
    attention_norm: str
    up: str
    down: str
    feed_forward_norm: str


def block_names(encoder: EncoderSettings, index: int) -> BlockNames:
    at = f"encoder.layer.{index}."
    return BlockNames(
        qkv=tuple(f"{at}attention.self.{part}" for part in ("query", "key", "value")),
        attention_out=at + "attention.output.dense",
        attention_norm=at + "attention." + ("self_attn_layer_norm" if encoder.pre_norm else "output.LayerNorm"),
        up=at + "intermediate.dense",
        down=at + "output.dense",
        feed_forward_norm=at + ("LayerNorm" if encoder.pre_norm else "output.LayerNorm"),
    )


def outer_norm_name(encoder: EncoderSettings) -> str:
    """The norm outside the blocks: after the last in a pre-norm encoder, else before the first."""
    return "encoder.LayerNorm" if encoder.pre_norm else "embeddings.LayerNorm"


def embedding_name(kind: str) -> str:
    return f"embeddings.{kind}_embeddings.weight"


def mix_names(settings: Settings) -> list[str]:
    return [f"layerwise_attention.scalar_parameters.{i}" for i in range(settings.encoder.layers + 1)]


def head_names(settings: Settings) -> list[str]:
    return [f"estimator.ff.{3 * i}" for i in range(len(settings.head) + 1)]


def weight_shapes(settings: Settings, token_types: int) -> Shapes:
    encoder = _encoder_shapes(settings.encoder, token_types)
    shapes = {settings.encoder_prefix + name: shape for name, shape in encoder.items()}
    if settings.family == COSINE:
        return shapes
    hidden = settings.encoder.hidden
    if settings.layer == "mix":
        shapes |= dict.fromkeys([MIX_GAMMA, *mix_names(settings)], (1,))
    features = hidden * {REFERENCELESS: 4, REGRESSION: 6}.get(settings.family, 1)
    for name, (width, out) in zip(head_names(settings), pairwise([features, *settings.head, 1]), strict=True):
        shapes |= _affine(name, out, width)
    if settings.span_labels:
        shapes |= _affine(SPAN_HEAD, len(settings.span_labels) + 1, hidden)
    return shapes


def _encoder_shapes(encoder: EncoderSettings, token_types: int) -> Shapes:
    hidden = encoder.hidden
    rows = {"word": encoder.vocabulary, "position": encoder.positions, "token_type": token_types}
    shapes: Shapes = {embedding_name(kind): (count, hidden) for kind, count in rows.items()}
    shapes |= _affine(outer_norm_name(encoder), hidden)
    for index in range(encoder.layers):
        names = block_names(encoder, index)
        for name in (*names.qkv, names.attention_out):
            shapes |= _affine(name, hidden, hidden)
        shapes |= _affine(names.up, encoder.intermediate, hidden)
        shapes |= _affine(names.down, hidden, encoder.intermediate)
        shapes |= _affine(names.attention_norm, hidden) | _affine(names.feed_forward_norm, hidden)
    return shapes


def _affine(name: str, *shape: int) -> Shapes:
    return {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
