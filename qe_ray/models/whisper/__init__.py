"""Whisper as a model: it reads a row's audio, and gives the transcript as a detail beside its confidence."""

from __future__ import annotations

from typing import TYPE_CHECKING

from qe_ray.engine.whisper.layout import SpecialTokens, WhisperShape
from qe_ray.errors import UserError
from qe_ray.models.files import HubRepository, Repository, file_digest, hub_id, read_config, repository
from qe_ray.models.packed import PackedModel
from qe_ray.models.protocol import fingerprint
from qe_ray.models.weight_files import read_shards, shard_digests, weight_files
from qe_ray.options import ModelOptions
from qe_ray.tables.languages import language
from qe_ray.tables.sound import require_speech

if TYPE_CHECKING:
    from qe_ray.models.whisper.transcriber import Transcriber

CONFIG, GENERATION, FEATURES = "config.json", "generation_config.json", "preprocessor_config.json"
TOKENIZER = "tokenizer.json"

_MOST_BEAMS = 20
_USUAL_MEL_BINS = 80
_TOKENS_PER_CLIP = 625  # when units are sized, a clip counts as this many tokens of text
_OUR_CODES = {"jw": "jv"}  # Whisper's language codes that differ from ours


class WhisperModel(PackedModel):
    """A Whisper in transformers' layout, from the Hub or a folder."""

    fields = ("audio", "src_lang")
    details = {"transcript": str, "transcript_flags": list[str]}  # noqa: RUF012

    def __init__(self, name: str, options: ModelOptions, beams: int) -> None:
        require_speech("transformers", "soundfile", "soxr")
        if not 1 <= beams <= _MOST_BEAMS:
            raise UserError(f"--beams must be from 1 to {_MOST_BEAMS}, not {beams}.")
        if options.precision == "int8":
            raise UserError("Whisper does not run in int8. Choose --precision bf16, fp16 or fp32.")
        repo = repository(name)
        self.shape, self.special = _read_settings(name, repo)
        self.files = {file: repo.get(file) for file in (CONFIG, GENERATION, FEATURES, TOKENIZER)} | weight_files(repo)
        if read_config(self.files[FEATURES]).get("feature_size", _USUAL_MEL_BINS) != self.shape.mel_bins:
            raise UserError(
                f"The {FEATURES} of {name} does not give the {self.shape.mel_bins} mel bins that its network reads. "
                "Copy that file from the Whisper that the model started from."
            )
        read_shards(self.files).require(self.shape.weight_shapes())
        super().__init__(options, 2 * self.shape.flops_per_window / _TOKENS_PER_CLIP)
        self.name = hub_id(repo, shard_digests(self.files)[0]) or name
        self.beams, self.settings = beams, f"beams:{beams}"
        self.identity = fingerprint("whisper", self.settings, *map(file_digest, self.files.values()))

    def load(self) -> Transcriber:
        from qe_ray.models.whisper.transcriber import Transcriber

        return Transcriber(self)

    def language_token(self, spelling: str) -> int | None:
        """The token that tells Whisper this language. None where it must detect the language, or knows only English."""
        tokens = {_OUR_CODES.get(code, code): token for code, token in self.special.languages.items()}
        code = spelling.strip().lower()
        if code and code not in tokens:
            code = language(spelling)
        if code and code not in (tokens or ["en"]):
            raise UserError(
                f"{self.name} does not know the language {spelling}, and would write nonsense for it. Correct "
                "src_lang, remove those rows, or choose another --model. Where src_lang is empty, Whisper detects it."
            )
        return tokens.get(code)


def is_whisper(name: str) -> bool:
    """Whether the model's config.json is on this machine and says so. It asks nothing of the Hub."""
    try:
        repo = repository(name)
        config = read_config(repo.get(CONFIG)) if repo.has(CONFIG) else None
    except UserError:
        return False
    return isinstance(config, dict) and config.get("model_type") == "whisper"


def _read_settings(name: str, repo: Repository) -> tuple[WhisperShape, SpecialTokens]:
    if isinstance(repo, HubRepository):
        repo.get(CONFIG)  # downloads it
    if not is_whisper(name):
        raise UserError(f"{name} is not a Whisper model. Give --model one, such as openai/whisper-small.")
    config = read_config(repo.get(CONFIG))
    if config.get("activation_function", "gelu") != "gelu" or not config.get("tie_word_embeddings", True):
        raise UserError(f"{name} differs from Whisper in its activation or output layer. Choose another --model.")
    try:
        return WhisperShape.from_config(config), SpecialTokens.from_config(read_config(repo.get(GENERATION)))
    except (KeyError, TypeError, AttributeError) as error:
        raise UserError(
            f"The {CONFIG} or {GENERATION} of {name} lacks a setting ({error}). For a fine-tuned model, "
            f"copy {GENERATION} from the Whisper that it started from."
        ) from error
