"""What decides a model's scores beside its weights, and which of it the fast engine implements."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from qe_ray.engine.layout import EncoderSettings
from qe_ray.errors import UserError

UNIFIED, XCOMET = "unified_metric", "xcomet_metric"
REFERENCELESS, REGRESSION = "referenceless_regression_metric", "regression_metric"
RANKING = "ranking_metric"

ACTIVATIONS = ("Tanh", "Sigmoid")

# What unbabel-comet's classes assume where a checkpoint is silent.
_SHARED = {"encoder_model": "XLM-RoBERTa", "activations": "Tanh", "final_activation": None}
_DUAL = _SHARED | {
    "pretrained_model": "xlm-roberta-large",
    "layer": "mix",
    "layer_transformation": "softmax",
    "layer_norm": True,
    "pool": "avg",
    "hidden_sizes": [3072, 1024],
}
_UNIFIED = _SHARED | {
    "pretrained_model": "microsoft/infoxlm-large",
    "sent_layer": "mix",
    "layer_transformation": "sparsemax",
    "layer_norm": True,
    "hidden_sizes": [3072, 1024],
    "input_segments": ["mt", "src", "ref"],
    "word_level_training": False,
    "word_layer": 24,
    "error_labels": ["minor", "major"],
}
_XCOMET = _UNIFIED | {
    "encoder_model": "XLM-RoBERTa-XL",
    "pretrained_model": "facebook/xlm-roberta-xl",
    "layer_norm": False,
    "hidden_sizes": [2560, 1280],
    "word_layer": 36,
    "error_labels": ["minor", "major", "critical"],
}
COMET_DEFAULTS: dict[str, dict[str, Any]] = {
    UNIFIED: _UNIFIED,
    XCOMET: _XCOMET,
    REFERENCELESS: _DUAL | {"hidden_sizes": [2048, 1024]},
    REGRESSION: _DUAL,
    RANKING: _DUAL | {"pretrained_model": "xlm-roberta-base"},
}


@dataclass(frozen=True)
class Settings:
    """A checkpoint's settings, with unbabel-comet's defaults filled in. They are part of its identity."""

    family: str
    encoder: EncoderSettings
    side_limit: int  # tokens of one text, with its special tokens
    layer: int | str
    pool: str
    segments: tuple[str, ...] = ("mt", "src")
    mix: str = "softmax"
    mix_norm: bool = False
    head: tuple[int, ...] = ()
    activation: str | None = None
    final_activation: str | None = None
    span_layer: int | None = None
    span_labels: tuple[str, ...] = ()

    @classmethod
    def from_comet(cls, family: str, given: dict[str, Any], config: dict[str, Any]) -> Settings:
        """`given` holds every key of the family's defaults."""
        encoder = EncoderSettings.from_config(config, given["encoder_model"])
        joint = family in (UNIFIED, XCOMET)
        spans = family == XCOMET or (joint and given["word_level_training"])
        if family == UNIFIED:
            segments = tuple(given["input_segments"])
        else:
            segments = ("mt", "src") if family == REFERENCELESS else ("mt", "src", "ref")
        return cls(
            family=family,
            encoder=encoder,
            side_limit=encoder.positions - 4,
            layer=given["sent_layer" if joint else "layer"],
            pool="cls" if joint else given["pool"],  # these classes ignore their `pool`
            segments=segments,
            mix=given["layer_transformation"],
            mix_norm=bool(given["layer_norm"]),
            head=tuple(given["hidden_sizes"]),
            activation=given["activations"].title(),
            final_activation=given["final_activation"] and given["final_activation"].title(),
            span_layer=given["word_layer"] if spans else None,
            span_labels=tuple(given["error_labels"]) if spans else (),
        )

    @property
    def joint(self) -> bool:
        """Whether the texts of a row go through the encoder as one sequence."""
        return self.family in (UNIFIED, XCOMET)

    @property
    def joint_limit(self) -> int:
        return self.encoder.positions - 2

    @property
    def needs_reference(self) -> bool:
        return self.family in (REGRESSION, RANKING) or "src" not in self.segments

    def check_fast_engine(self, name: str) -> None:
        layers = range(self.encoder.layers + 1)
        implemented: dict[str, tuple[Any, tuple[Any, ...]]] = {
            "class_identifier": (self.family, (UNIFIED, XCOMET, REFERENCELESS, REGRESSION)),
            "encoder_model": (self.encoder.kind, ("XLM-RoBERTa", "XLM-RoBERTa-XL")),
            "hidden_act": (self.encoder.activation, ("gelu",)),
            "position_embedding_type": (self.encoder.position_kind, ("absolute",)),
            "layer": (self.layer, ("mix", *layers)),
            "word_layer": (self.span_layer, (None, *layers)),
            "layer_transformation": (self.mix, ("softmax", "sparsemax")),
            "pool": (self.pool, ("cls", "avg")),
            "activations": (self.activation, (None, *ACTIVATIONS)),
            "final_activation": (self.final_activation, (None, *ACTIVATIONS)),
            "input_segments": (set(self.segments), ({"mt", "src"}, {"mt", "ref"}, {"mt", "src", "ref"})),
        }
        for setting, (value, known) in implemented.items():
            if value not in known:
                raise UserError(
                    f"{name} has {setting}: {value}, which the fast engine lacks. Run it with --engine comet."
                )
