"""What a reader yields: a run of rows under the file's own column names, and where each row stood."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import pyarrow as pa

from qe_ray.signature import Signatures

# A piece ends at whichever comes first, so that long texts or many columns cannot fill the memory.
PIECE_ROWS = 16384
PIECE_BYTES = 16 << 20
AUDIO_ROWS = 8  # decoded at a time where a row may hold megabytes of sound

type Row[T] = tuple[int, T, int]  # its line or row number, its content, and about how many bytes that takes


@dataclass(frozen=True)
class Origin:
    """Called with the index of a row in its piece, it gives the file and the line for a message."""

    file: str
    unit: str  # such as "line" or "row"
    numbers: Sequence[int]

    def __call__(self, index: int) -> str:
        return f"{self.file}, {self.unit} {self.numbers[index]}"


@dataclass(frozen=True)
class Piece:
    """Some consecutive rows of one file."""

    data: pa.Table  # may lack columns that were not asked for
    column_names: list[str]  # all the file's columns
    origin: Origin
    decimal_comma: bool = False
    may_lack_header: bool = False
    unread_audio: Sequence[str] = ()  # columns of embedded audio, which `column_names` leaves out
    choices: Mapping[str, list[str]] = field(default_factory=dict)  # such as the references that could be ref_text
    signatures: Signatures = field(default_factory=dict)  # by the file's own column names

    def __len__(self) -> int:
        return len(self.origin.numbers)


def in_runs[T](rows: Iterable[Row[T]]) -> Iterator[tuple[list[int], list[T]]]:
    """The numbers and contents of each piece's rows. A file without rows gives one empty run, to show its columns."""
    numbers: list[int] = []
    contents: list[T] = []
    total = 0
    for number, content, size in rows:
        if total >= PIECE_BYTES or len(numbers) == PIECE_ROWS:
            yield numbers, contents
            numbers, contents, total = [], [], 0
        numbers.append(number)
        contents.append(content)
        total += size
    yield numbers, contents


def read_ahead(tables: Iterator[pa.Table]) -> Iterator[pa.Table]:
    """The tables, each decoded on another thread while the caller works on the one before it."""
    with ThreadPoolExecutor(1) as reader:
        coming = reader.submit(next, tables, None)
        while (table := coming.result()) is not None:
            coming = reader.submit(next, tables, None)
            yield table


def slices(table: pa.Table) -> Iterator[pa.Table]:
    """The table in slices of a piece's size; at least one."""
    for start in range(0, max(len(table), 1), PIECE_ROWS):
        yield from _halved(table.slice(start, PIECE_ROWS))


def _halved(table: pa.Table) -> Iterator[pa.Table]:
    if len(table) <= 1 or table.nbytes <= PIECE_BYTES:
        yield table
        return
    first, second = table.slice(0, len(table) // 2), table.slice(len(table) // 2)
    if min(first.nbytes, second.nbytes) > 0.9 * table.nbytes:  # the rows share their bytes, as in a dictionary
        yield table
        return
    yield from _halved(first)
    yield from _halved(second)
