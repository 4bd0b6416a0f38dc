"""The choices and limits that Python and the command line share. Imports nothing heavy."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Self

from qe_ray.errors import UserError

COMETKIWI_22 = "Unbabel/wmt22-cometkiwi-da"
OPEN_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"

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

MAX_SEGMENT_BYTES = 1_000_000


def choose(name: str, value: str, choices: Sequence[str]) -> str:
    if value not in choices:
        raise UserError(f"The {name} {value!r} is unknown. Choose one of: {', '.join(choices)}.")
    return value


@dataclass(frozen=True)
class Options:
    @classmethod
    def take(cls, given: dict[str, Any]) -> Self:
        """Removes this class's fields from a function's keyword arguments."""
        return cls(**{f.name: given.pop(f.name) for f in fields(cls) if f.name in given})

    @classmethod
    def take_last(cls, given: dict[str, Any]) -> Self:
        """The same, where no other keyword may remain."""
        options = cls.take(given)
        if given:
            raise TypeError(f"unexpected keyword argument {next(iter(given))!r}")
        return options


@dataclass(frozen=True)
class ReadOptions(Options):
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


@dataclass(frozen=True)
class Grid(Options):
    """The widths to try, in units of σ."""

    k_max: float = 0.2
    k_step: float = 0.0025

    def __post_init__(self) -> None:
        if not 0 < self.k_step <= self.k_max <= 2000 * self.k_step < math.inf:
            raise UserError("--k-step must be positive, at most --k-max, and make at most 2,000 steps to it.")

    @property
    def ks(self) -> list[float]:
        return [round(step * self.k_step, 12) for step in range(int(self.k_max / self.k_step + 1e-9) + 1)]

    @property
    def measure(self) -> str:
        """Past the paper's grid, the official measure could be raised by hiding groups."""
        return "tau_b" if self.ks[-1] <= Grid.k_max else "tau_b_all"
