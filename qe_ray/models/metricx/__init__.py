"""MetricX-24 and MetricX-23: an mT5 that gives an error score from 0, the best, to 25."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from qe_ray.engine.shards import Shards
from qe_ray.engine.t5_layout import T5Settings, t5_shapes
from qe_ray.errors import UserError
from qe_ray.models.files import Folder, HubRepository, Repository, file_digest, hub_id, read_config
from qe_ray.models.metricx.published import published_scores
from qe_ray.models.metricx.versions import VERSION_FILE, read_version, version_file
from qe_ray.models.packed import PackedModel
from qe_ray.models.protocol import fingerprint
from qe_ray.models.verification import PublishedScores
from qe_ray.models.weight_files import first_file_of, read_shards, shard_digests, weight_files
from qe_ray.options import ModelOptions

if TYPE_CHECKING:
    from qe_ray.models.metricx.engine import MetricXEngine
    from qe_ray.models.metricx.tokens import MetricXTokeniser

SCORE_TOKEN = 250089  # the logit of <extra_id_10> was trained to be the score

_CONFIG = "config.json"
_TOKENIZERS = ("spiece.model", "tokenizer.json")
_MT5 = HubRepository("google/mt5-xl")  # the released repositories have no tokenizer, and every size uses this one's


def open_model(repo: Repository, options: ModelOptions) -> MetricXModel:
    return MetricXModel(repo, options)


class MetricXModel(PackedModel):
    """A MetricX in the layout that Google released, or as transformers saves one."""

    lower_is_better = True
    gpu_precision = "bf16"

    def __init__(self, repo: Repository, options: ModelOptions) -> None:
        self.name = str(repo)
        self.shape = self._read_shape(read_config(repo.get(_CONFIG)))
        if not (version_path := version_file(repo)):
            raise UserError(
                f"{self.name} is an mT5, but its name does not say that it is MetricX-24, -23 or -23-QE, which read "
                f"their texts differently. If it is one of them, put a file {VERSION_FILE} in its folder that reads "
                '{"version": "24"}, or "23", or "23-qe".'
            )
        self.version = read_version(version_path)
        self.fields, self.accepts_reference = self.version.fields, self.version.accepts_reference
        self._check_options(options)
        super().__init__(options, self.shape.flops_per_token)

        has_tokenizer = isinstance(repo, Folder) and any(map(repo.has, _TOKENIZERS))
        self._tokenizer_name, tokenizer = first_file_of(repo if has_tokenizer else _MT5, _TOKENIZERS)
        self.files = {_CONFIG: repo.get(_CONFIG), VERSION_FILE: version_path, self._tokenizer_name: tokenizer}
        self.files |= weight_files(repo)
        self.weights().require(t5_shapes(self.shape))
        digests = shard_digests(self.files)
        self.name = hub_id(repo, digests[0]) or self.name
        self.identity = fingerprint(*digests, file_digest(tokenizer), repr(self.shape), self.version.name)

    def load(self) -> MetricXEngine:
        from qe_ray.models.metricx.engine import MetricXEngine, Network

        return MetricXEngine(*self.load_both(self.tokeniser, lambda kernels: Network(self, kernels)))

    def published_scores(self) -> PublishedScores:
        return published_scores(self.version.name, self.name)

    def weights(self) -> Shards:
        return read_shards(self.files)

    def tokeniser(self) -> MetricXTokeniser:
        from qe_ray.models.metricx.tokens import MetricXTokeniser

        name = self._tokenizer_name
        return MetricXTokeniser(self.files[name], is_sentencepiece=name.endswith(".model"), version=self.version)

    def _read_shape(self, config: Any) -> T5Settings:
        """Every transformers model that no other family has claimed comes here, so most refusals are for those."""
        kind = config.get("model_type") if isinstance(config, dict) else None
        if kind != "mt5":
            raise UserError(
                f"{self.name} is no translation metric that qe-ray runs: its {_CONFIG} has the model_type {kind}. "
                "Give --model a COMET checkpoint, MetricX-23 or -24, a sentence-transformers model, "
                "or a class of your own as package.module:Class."
            )
        try:
            shape = T5Settings.from_config(config)
        except KeyError as error:
            raise UserError(f"The {_CONFIG} of {self.name} lacks {error}. Download the model again.") from error
        if config.get("feed_forward_proj", "gated-gelu") != "gated-gelu" or shape.vocabulary <= SCORE_TOKEN:
            raise UserError(
                f"{self.name} is an mT5 without MetricX's vocabulary or its gated-gelu layers. "
                "Give --model a MetricX such as google/metricx-24-hybrid-large-v2p6."
            )
        return shape

    def _check_options(self, options: ModelOptions) -> None:
        self.refuse_comet_engine(options)
        if options.precision == "fp16":
            raise UserError(f"The activations of {self.name} overflow in fp16. Use --precision bf16 or fp32.")
