"""Whisper's shape and special tokens, and the names and shapes of its weights. Imports no torch."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from qe_ray.engine.layout import Shapes, affine_shapes

FRAMES_PER_POSITION = 2  # the second convolution's stride; a timestamp counts positions too


@dataclass(frozen=True)
class Stack:
    """The encoder or the decoder."""

    name: str
    layers: int
    heads: int
    intermediate: int
    positions: int
    attentions: tuple[str, ...]

    def block(self, index: int) -> str:
        return f"model.{self.name}.layers.{index}"


@dataclass(frozen=True)
class WhisperShape:
    """The sizes that config.json states."""

    hidden: int
    mel_bins: int
    vocabulary: int
    encoder: Stack
    decoder: Stack

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> WhisperShape:
        def stack(name: str, positions: int, *attentions: str) -> Stack:
            layers, heads = config[f"{name}_layers"], config[f"{name}_attention_heads"]
            return Stack(name, layers, heads, config[f"{name}_ffn_dim"], positions, attentions)

        encoder = stack("encoder", config["max_source_positions"], "self_attn")
        decoder = stack("decoder", config["max_target_positions"], "self_attn", "encoder_attn")
        return cls(config["d_model"], config["num_mel_bins"], config["vocab_size"], encoder, decoder)

    @property
    def window_frames(self) -> int:
        """How many frames of the spectrogram make up a window: the 30 seconds that the encoder reads at once."""
        return self.encoder.positions * FRAMES_PER_POSITION

    @property
    def flops_per_window(self) -> int:
        """The encoder's arithmetic, which is about half of all the work."""
        widths = 4 * self.hidden + 2 * self.encoder.intermediate + 2 * self.encoder.positions
        return 2 * self.encoder.layers * self.encoder.positions * self.hidden * widths

    def weight_shapes(self) -> Shapes:
        hidden = self.hidden
        shapes: Shapes = {"model.decoder.embed_tokens.weight": (self.vocabulary, hidden)}
        shapes |= affine_shapes("model.encoder.conv1", hidden, self.mel_bins, 3)
        shapes |= affine_shapes("model.encoder.conv2", hidden, hidden, 3)
        for stack in (self.encoder, self.decoder):
            shapes[f"model.{stack.name}.embed_positions.weight"] = (stack.positions, hidden)
            shapes |= affine_shapes(f"model.{stack.name}.layer_norm", hidden)
            for block in map(stack.block, range(stack.layers)):
                for attention in stack.attentions:
                    shapes[f"{block}.{attention}.k_proj.weight"] = (hidden, hidden)  # the keys have no bias
                    for part in ("q_proj", "v_proj", "out_proj"):
                        shapes |= affine_shapes(f"{block}.{attention}.{part}", hidden, hidden)
                    shapes |= affine_shapes(f"{block}.{attention}_layer_norm", hidden)
                shapes |= affine_shapes(f"{block}.fc1", stack.intermediate, hidden)
                shapes |= affine_shapes(f"{block}.fc2", hidden, stack.intermediate)
                shapes |= affine_shapes(f"{block}.final_layer_norm", hidden)
        return shapes


@dataclass(frozen=True)
class SpecialTokens:
    """The ids that generation_config.json states. Text comes before `end`, and timestamps come last of all."""

    start: int
    end: int
    no_timestamps: int
    transcribe: int | None  # None in a model that knows only English
    languages: dict[str, int]  # by Whisper's own codes; empty in such a model
    suppressed: list[int]
    suppressed_first: list[int]
    latest_first_timestamp: int

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> SpecialTokens:
        multilingual, end = config["is_multilingual"], config["eos_token_id"]
        return cls(
            start=config["decoder_start_token_id"],
            end=end[0] if isinstance(end, list) else end,  # transformers' Trainer saves a list
            no_timestamps=config["no_timestamps_token_id"],
            transcribe=config["task_to_id"]["transcribe"] if multilingual else None,
            languages={name.strip("<|>"): id for name, id in config["lang_to_id"].items()} if multilingual else {},
            suppressed=config.get("suppress_tokens") or [],
            suppressed_first=config.get("begin_suppress_tokens") or [],
            latest_first_timestamp=config.get("max_initial_timestamp_index") or 50,
        )

    @property
    def no_speech(self) -> int:
        return self.no_timestamps - 1

    @property
    def first_timestamp(self) -> int:
        return self.no_timestamps + 1
