"""An encoder's shape, and the names and shapes of its weights. Imports no torch."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

from qe_ray.engine.weights import Weights

Shapes = dict[str, tuple[int, ...]]


@dataclass(frozen=True)
class EncoderSettings:
    """What an encoder's config.json says. Its fields are part of a model's identity."""

    kind: str
    layers: int
    hidden: int
    heads: int
    intermediate: int
    vocabulary: int
    positions: int
    pad_id: int
    norm_eps: float
    activation: str
    position_kind: str

    @classmethod
    def from_config(cls, config: dict[str, Any], kind: str) -> EncoderSettings:
        return cls(
            kind=kind,
            layers=config["num_hidden_layers"],
            hidden=config["hidden_size"],
            heads=config["num_attention_heads"],
            intermediate=config["intermediate_size"],
            vocabulary=config["vocab_size"],
            positions=config["max_position_embeddings"],
            pad_id=config.get("pad_token_id", 1),
            norm_eps=config.get("layer_norm_eps", 1e-12 if kind != "XLM-RoBERTa-XL" else 1e-5),
            activation=config.get("hidden_act", "gelu"),
            position_kind=config.get("position_embedding_type", "absolute"),
        )

    @property
    def pre_norm(self) -> bool:
        return self.kind == "XLM-RoBERTa-XL"

    @property
    def flops_per_token(self) -> int:
        """In the linear layers, which are nearly all of the work."""
        return 2 * self.layers * self.hidden * (4 * self.hidden + 2 * self.intermediate)


class BlockNames(NamedTuple):
    """The names under which a checkpoint stores one block's layers."""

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


def token_type_count(weights: Weights, prefix: str = "") -> int:
    """Only the first token type is used, so a file may hold any number of them."""
    stored = weights.tensors.get(prefix + embedding_name("token_type"))
    return stored.shape[0] if stored else 1


def encoder_shapes(encoder: EncoderSettings, token_types: int) -> Shapes:
    hidden = encoder.hidden
    rows = {"word": encoder.vocabulary, "position": encoder.positions, "token_type": token_types}
    shapes: Shapes = {embedding_name(kind): (count, hidden) for kind, count in rows.items()}
    shapes |= affine_shapes(outer_norm_name(encoder), hidden)
    for index in range(encoder.layers):
        names = block_names(encoder, index)
        for name in (*names.qkv, names.attention_out):
            shapes |= affine_shapes(name, hidden, hidden)
        shapes |= affine_shapes(names.up, encoder.intermediate, hidden)
        shapes |= affine_shapes(names.down, hidden, encoder.intermediate)
        shapes |= affine_shapes(names.attention_norm, hidden) | affine_shapes(names.feed_forward_norm, hidden)
    return shapes


def affine_shapes(name: str, *shape: int) -> Shapes:
    return {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
