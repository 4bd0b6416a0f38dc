"""What a reader yields: a run of rows under the file's own column names, and where each row stood."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import TypeVar

import pyarrow as pa

from qe_ray.signature import Signatures

T = TypeVar("T")

PIECE_ROWS = 16384


@dataclass(frozen=True)
class Origin:
    file: str
    unit: str  # "line" or "row"
    numbers: Sequence[int]

    def __call__(self, index: int) -> str:
        return f"{self.file}, {self.unit} {self.numbers[index]}"


@dataclass(frozen=True)
class Piece:
    data: pa.Table  # may lack columns that were not asked for
    found: list[str]  # all the file's columns
    origin: Origin
    decimal_comma: bool = False
    signatures: Signatures = field(default_factory=dict)  # by the file's own column names


Select = Callable[[list[str]], list[str]]  # all the columns of a file -> those to read


def in_pieces(rows: Iterable[T]) -> Iterator[list[T]]:
    """At least one piece, so that a file without rows still shows its columns."""
    remaining = iter(rows)
    yield list(islice(remaining, PIECE_ROWS))
    while piece := list(islice(remaining, PIECE_ROWS)):
        yield piece
