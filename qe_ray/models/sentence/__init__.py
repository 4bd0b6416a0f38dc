"""Sentence-transformers models, such as LaBSE. The score is the cosine of the source and the translation."""

from __future__ import annotations

import json
from dataclasses import asdict
from typing import Any

import xxhash

from qe_ray.engine.layout import EncoderSettings, encoder_shapes, token_type_count
from qe_ray.engine.weights import Weights, read_weights
from qe_ray.errors import UserError
from qe_ray.models.files import Repository, file_digest, hub_id, read_config
from qe_ray.models.packed import PackedModel
from qe_ray.models.protocol import Engine
from qe_ray.models.tokens import Tokeniser
from qe_ray.options import ModelOptions

_WEIGHTS, _TOKENIZER = "model.safetensors", "tokenizer.json"
_ENCODERS = {"bert": "bert", "xlm-roberta": "XLM-RoBERTa"}
_POOLS = {"mean": "avg", "mean_tokens": "avg", "cls": "cls", "cls_token": "cls"}
_ACTIVATIONS = ("Tanh", "Identity")

# These mean nothing here. They are part of the identity under which finished parts of format 1 are stored.
_FORMAT_1_SETTINGS = {"family": "embedding_cosine", "segments": ["mt", "src"], "mix": "softmax", "mix_norm": False}
_FORMAT_1_SETTINGS |= {"head": [], "activation": None, "final_activation": None, "span_layer": None, "span_labels": []}


def open_model(repo: Repository, options: ModelOptions) -> SentenceModel:
    return SentenceModel(repo, options)


class SentenceModel(PackedModel):
    """A BERT or XLM-R with first-token or mean pooling, and any dense layers after that."""

    by_source = True

    def __init__(self, repo: Repository, options: ModelOptions) -> None:
        self.name = str(repo)
        self.refuse_comet_engine(options)
        self._repo, self.files = repo, {}
        modules = [(module["type"].rpartition(".")[2], module["path"]) for module in self._config("modules.json")]
        while modules and modules[-1][0] == "Normalize":
            modules.pop()  # the cosine normalises anyway
        self._require("the first modules", [kind for kind, _ in modules[:2]], [["Transformer", "Pooling"]])
        self._read_encoder()
        self.pool = self._read_pool(modules[1][1])
        self.head = [self._read_head_layer(kind, folder) for kind, folder in modules[2:]]
        self.files = {**self.files, **{name: repo.get(name) for name in (_TOKENIZER, _WEIGHTS)}}
        self._check_weights()
        super().__init__(options, self.shape.flops_per_token)
        digests = [file_digest(path) for name, path in self.files.items() if name.endswith(_WEIGHTS)]
        self.name = hub_id(repo, digests[-1]) or self.name
        self.identity = self._identity(digests)

    def load(self) -> Engine:
        from qe_ray.models.embedding import EmbeddingEngine
        from qe_ray.models.sentence.network import SentenceNetwork

        return EmbeddingEngine(
            *self.load_both(
                lambda: Tokeniser(self.files[_TOKENIZER], self.limit), lambda kernels: SentenceNetwork(self, kernels)
            )
        )

    def weights(self, name: str = _WEIGHTS) -> Weights:
        return read_weights(self.files[name], ".safetensors")

    def _config(self, name: str) -> Any:
        self.files = {**self.files, name: self._repo.get(name)}
        return read_config(self.files[name])

    def _require(self, setting: str, value: Any, supported: Any) -> None:
        if value not in supported:
            raise UserError(
                f"{self.name} has {setting}: {value}, which qe-ray lacks. It runs sentence encoders on BERT or XLM-R "
                "with first-token or mean pooling and dense layers, such as sentence-transformers/LaBSE."
            )

    def _read_encoder(self) -> None:
        config, sentence = self._config("config.json"), self._config("sentence_bert_config.json")
        self._require("model_type", config.get("model_type"), _ENCODERS)
        self.shape = EncoderSettings.from_config(config, _ENCODERS[config["model_type"]])
        self._require("hidden_act", self.shape.activation, ["gelu"])
        self._require("position_embedding_type", self.shape.position_kind, ["absolute"])
        self._require("do_lower_case", sentence.get("do_lower_case", False), [False])
        stated = sentence.get("max_seq_length") or self._config("tokenizer_config.json").get("model_max_length")
        positions = self.shape.positions if self.shape.kind == "bert" else self.shape.positions - 2
        self.limit = min(stated or positions, positions)

    def _read_pool(self, folder: str) -> str:
        config = self._config(f"{folder}/config.json")
        switches = [key.removeprefix("pooling_mode_") for key, on in config.items() if on is True and "mode" in key]
        mode = str(config.get("pooling_mode") or "+".join(switches))
        self._require("pooling", mode, _POOLS)
        return _POOLS[mode]

    def _read_head_layer(self, kind: str, folder: str) -> tuple[str | None, str]:
        """The file of a dense layer's weights, or None for a normalisation, and the function that follows."""
        self._require("the module", kind, ["Dense", "Normalize"])
        if kind == "Normalize":
            return None, kind
        config, weights = self._config(f"{folder}/config.json"), f"{folder}/{_WEIGHTS}"
        activation = config["activation_function"].rpartition(".")[2]
        self._require("activation_function", activation, _ACTIVATIONS)
        self._require("use_residual", config.get("use_residual", False), [False])
        self.files = {**self.files, weights: self._repo.get(weights)}
        return weights, activation

    def _check_weights(self) -> None:
        weights = self.weights()
        weights.require(encoder_shapes(self.shape, token_type_count(weights)))

    def _identity(self, weights_digests: list[str]) -> str:
        settings = {"encoder": asdict(self.shape), "side_limit": self.limit, "layer": self.shape.layers}
        settings |= {"pool": self.pool} | _FORMAT_1_SETTINGS
        decisive = [*weights_digests, file_digest(self.files[_TOKENIZER]), settings, *self.head]
        return xxhash.xxh3_128_hexdigest(json.dumps(decisive, sort_keys=True).encode())
