"""What a model is. The job, the scorer and every command know models only by what stands here."""

from __future__ import annotations

import inspect
import io
import pickle
import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any, Protocol, Self, runtime_checkable

import numpy as np
import xxhash

from qe_ray.errors import UserError
from qe_ray.models.files import file_digest
from qe_ray.signature import Signature

Rows = Mapping[str, Sequence[Any]]  # a list of values for each of a model's fields

LANGUAGE_FIELDS = ("src_lang", "tgt_lang")  # a table may lack these, and the model then gets empty strings
# A row that any model can score. One that fails even on this is at fault itself, and not the user's rows.
PLAIN_ROW = {
    "src_text": "The train leaves at noon.",
    "tgt_text": "Der Zug fährt am Mittag ab.",
    "ref_text": "Der Zug fährt mittags ab.",
    "src_lang": "en",
    "tgt_lang": "de",
}


@dataclass
class Prediction:
    """What a model says of some rows, in their order."""

    scores: Any  # a number for each row; NaN for a row that cannot be scored
    truncated: Any = None  # true for each row of which the model did not see all the text
    tokens: int = 0  # how many the model read, for the job's statistics
    extras: dict[str, list[Any]] = field(default_factory=dict)  # the columns that the model's `details` declare
    flags: list[list[str]] = field(default_factory=list)  # `Scorer.predict` fills these in
    failures: dict[int, str] = field(default_factory=dict)  # why a row's score is NaN, by the row's index

    def __post_init__(self) -> None:
        self.scores = np.asarray(self.scores, float)
        self.truncated = (
            np.zeros(len(self.scores), bool) if self.truncated is None else np.asarray(self.truncated, bool)
        )

    @classmethod
    def join(cls, parts: Sequence[Prediction]) -> Prediction:
        if not parts:
            return cls([])
        starts = accumulate((len(part.scores) for part in parts), initial=0)
        failures = {
            start + row: why for start, part in zip(starts, parts, strict=False) for row, why in part.failures.items()
        }
        return cls(
            np.concatenate([part.scores for part in parts]),
            np.concatenate([part.truncated for part in parts]),
            sum(part.tokens for part in parts),
            {name: [value for part in parts for value in part.extras[name]] for name in parts[0].extras},
            failures=failures,
        )


class Engine(Protocol):
    """A loaded model."""

    def predict(self, rows: Rows) -> Prediction:
        """A UserError from here ends the job. After any other error, the job looks for the rows at fault."""


class _computed_default[T](cached_property[T]):
    """Like a property, except that an instance may assign its own value."""

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else self.func(instance)


class _OrderlyPickler(pickle.Pickler):
    """The order of a set differs between processes, and an identity must not."""

    def persistent_id(self, value: Any) -> list[str] | None:
        return sorted(map(repr, value)) if isinstance(value, set | frozenset) else None


class Model(ABC):
    """A metric that is not loaded yet. It is small, and is pickled to wherever it runs.

    A subclass needs only `load`. It overrides the attributes whose defaults do not suit it.
    """

    fields: tuple[str, ...] = ("src_text", "tgt_text")  # the columns that it reads
    accepts_reference: bool = False  # it can do without ref_text, but reads it when asked to
    details: Mapping[str, Any] = {}  # the columns that it gives beside its score, with their Python types
    lower_is_better: bool = False
    languages: Collection[str] | None = None  # those that it was trained on, where that is known

    device: str = "cpu"  # "cuda" gets each actor a GPU
    threads: int = 1  # how many CPUs one actor can keep busy
    bytes_per_second: float = 50_000  # of text, roughly, on one CPU or one GPU; it sizes the units of work
    by_source: bool = False  # it is faster when the rows of one source arrive together
    concurrency: int = 0  # above 0 it only waits for a server: that many threads, one row each, replace Ray
    files: Mapping[str, Path] = {}  # `load` must find them here, since a node may have its copies elsewhere

    short_name: str = ""  # for its column beside other models', if the last part of its name does not suit
    libraries: tuple[str, ...] = ()  # installed packages that decide its scores; run.json records their versions
    engine_name: str = "custom"  # only a label, for the signature
    precision: str = "native"
    settings: str = ""  # what else a reader of the signature should know

    @abstractmethod
    def load(self) -> Engine:
        """Does the slow work, such as reading weights. It is called once in each process that scores."""

    @_computed_default
    def name(self) -> str:
        return f"{type(self).__module__}:{type(self).__qualname__}"

    @_computed_default
    def identity(self) -> str:
        """Any text that changes whenever the scores would. By default: the module's code, the attributes and files."""
        subclasses = [each for each in type(self).__mro__ if issubclass(each, Model) and each is not Model]
        try:
            code = [inspect.getsource(inspect.getmodule(each) or each) for each in subclasses]
            _OrderlyPickler(state := io.BytesIO()).dump(vars(self) | {"files": None})
        except (OSError, TypeError, AttributeError, pickle.PicklingError) as error:
            raise UserError(
                f"qe-ray cannot tell when {self.name} changes ({error}), and so which scores it may reuse. "
                'Give the class an identity, such as identity = "version 1".'
            ) from error
        return fingerprint(self.name, *code, state.getvalue(), *map(file_digest, self.files.values()))

    @property
    def signature(self) -> Signature:
        is_hash = re.fullmatch(r"[0-9a-f]{32}", self.identity)
        return Signature(
            self.name,
            self.identity if is_hash else fingerprint(self.name, self.identity),
            self.engine_name,
            self.precision,
            reference="ref_text" in self.fields,
            lower_is_better=self.lower_is_better,
            settings=self.settings,
            details=tuple(self.details),
        )

    def is_copy_of(self, hub_id: str) -> bool:
        """Whether it is that released model, perhaps under another name. Finding out may mean loading it."""
        return False

    def with_reference(self) -> Self:
        if "ref_text" in self.fields:
            return self
        if not self.accepts_reference:
            raise UserError(f"{self.name} reads no reference. Leave out the references, or choose another model.")
        return self._changed(fields=(*self.fields, "ref_text"))

    def with_files(self, files: Mapping[str, Path]) -> Self:
        """The same model, with its files in other places."""
        return self._changed(files=files)

    def snapshot(self) -> Self:
        """A copy with today's identity, which neither loading it nor a later change to the original can move."""
        return self._changed()

    def _changed(self, **attributes: Any) -> Self:
        changed = object.__new__(type(self))
        vars(changed).update(vars(self) | attributes, identity=self.identity)
        return changed


class Wrapper(Model):
    """A model that builds on another, and starts with all of that one's attributes."""

    def __init__(self, inner: Model) -> None:
        self.inner = inner
        for attribute in (*Model.__annotations__, "name", "identity"):
            setattr(self, attribute, getattr(inner, attribute))

    def with_files(self, files: Mapping[str, Path]) -> Self:
        return self._changed(files=files, inner=self.inner.with_files(files))

    def is_copy_of(self, hub_id: str) -> bool:
        return self.identity == self.inner.identity and self.inner.is_copy_of(hub_id)


class UtilityEngine(Protocol):
    """A loaded model that compares candidates with each other."""

    def utilities(self, groups: Sequence[tuple[str, Sequence[str]]]) -> list[np.ndarray]:
        """For each (source, candidates): the score of each candidate (row) with each as the reference (column)."""


@runtime_checkable
class UtilityModel(Protocol):
    """A model that `mbr` can use, because it embeds each candidate once."""

    def load_for_mbr(self) -> UtilityEngine: ...


def in_chunks(rows: Rows, size: int, first_size: int | None = None) -> list[Rows]:
    """With `first_size`, the chunks start at that many rows and double until they have `size`."""
    chunks: list[Rows] = []
    count, start, step = len(next(iter(rows.values()))), 0, first_size or size
    while start < count:
        chunks.append({name: values[start : start + step] for name, values in rows.items()})
        start, step = start + step, min(2 * step, size)
    return chunks


def fingerprint(*parts: str | bytes) -> str:
    """A 128-bit hash, for an identity."""
    return xxhash.xxh3_128_hexdigest(repr(parts).encode())
