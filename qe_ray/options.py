"""The choices and limits that Python and the command line share. Imports nothing heavy."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from qe_ray.errors import UserError

COMETKIWI_22 = "Unbabel/wmt22-cometkiwi-da"
OPEN_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"

JUDGE_PREFIXES = ("mqm:", "da:")  # of --model, for an LLM on a server
DEVICES = ("auto", "cpu", "cuda")
PRECISIONS = ("fp32", "fp16", "bf16", "int8")
ENGINES = ("fast", "comet")
LONG_ROWS = ("cut", "split")
ON_ERROR = ("stop", "skip")
QUALITY_BANDS = (0.5, 0.7, 0.8)
VERIFIED_ROWS = 64
DEFAULT_REPORT = "report.html"
DEMO_OUTPUT = "qe-ray-demo"
SAMPLE = Path(__file__).parent / "sample"
MBR_MODEL = "Unbabel/wmt22-comet-da"
WHISPER = "openai/whisper-large-v3"
BEAMS = 5  # as in OpenAI's program and transformers' pipeline

MAX_SEGMENT_BYTES = 1_000_000


def choose(name: str, value: str, choices: Sequence[str]) -> str:
    if value not in choices:
        raise UserError(f"The {name} {value!r} is unknown. Choose one of: {', '.join(choices)}.")
    return value


@dataclass(frozen=True)
class ReadOptions:
    """How to read a table."""

    encoding: str | None = None
    columns: Mapping[str, str] = field(default_factory=dict)  # our name -> the table's
    src_lang: str | None = None
    tgt_lang: str | None = None


@dataclass(frozen=True)
class ModelOptions:
    """How to run the models that are given by name. Each family takes the options that concern it."""

    engine: str = "fast"
    device: str = "auto"  # "cpu" or "cuda" by the time that a family sees it
    precision: str | None = None  # fp32 on a CPU, half precision on a GPU
    batch_tokens: int | None = None
    long: str = "cut"  # what becomes of a row that is too long for the model
    llm_url: str | None = None
    llm_concurrency: int = 16
    prompt: str | os.PathLike[str] | None = None  # a file that replaces an LLM judge's prompt

    def __post_init__(self) -> None:
        choose("engine", self.engine, ENGINES)
        choose("device", self.device, DEVICES)
        choose("precision", self.precision or "fp32", PRECISIONS)
        choose("--long", self.long, LONG_ROWS)
        _at_least_one("--llm-concurrency", self.llm_concurrency)
        _at_least_one("--batch-tokens", self.batch_tokens)


@dataclass(frozen=True)
class JobOptions:
    """Where a scoring job runs, and what it does about a row that cannot be scored."""

    actors: int | None = None
    address: str | None = None
    gpu_wait: float = 900
    on_error: str = "stop"

    def __post_init__(self) -> None:
        choose("--on-error", self.on_error, ON_ERROR)
        _at_least_one("--actors", self.actors)


def _at_least_one(option: str, value: int | None) -> None:
    if value is not None and value < 1:
        raise UserError(f"{option} must be at least 1, not {value}.")
