"""What a reader is told: which columns are wanted, and what to do with a line that it cannot read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import pyarrow as pa

from qe_ray.errors import UserError
from qe_ray.formatting import counted
from qe_ray.options import ReadOptions
from qe_ray.tables.columns import TEXT, with_columns
from qe_ray.tables.readers.pieces import Piece
from qe_ray.tables.renaming import Renamer, Renaming

_LINES_NAMED = 10


class BadLines:
    """Refuses a line that cannot be read or, if `skip`, keeps count of it."""

    def __init__(self, skip: bool = False) -> None:
        self.skip = skip
        self._numbers: dict[str, set[int]] = {}
        self._problems: list[str] = []

    def __len__(self) -> int:
        return sum(map(len, self._numbers.values()))

    def of(self, file: object) -> set[int]:
        """The file's skipped lines. The set grows as the file is read."""
        return self._numbers.setdefault(str(file), set())

    def reject(self, file: object, number: int, problem: str, way_out: str = "") -> None:
        """`problem` is a sentence that names the file and the line."""
        if not self.skip:
            raise UserError(f"{problem} {way_out}".strip())
        if number not in self.of(file) and len(self._problems) < _LINES_NAMED:
            self._problems.append(problem)
        self.of(file).add(number)

    def summary(self) -> list[str]:
        if not self._problems:
            return []
        which = f" The first {_LINES_NAMED}:" if len(self) > _LINES_NAMED else ""
        return [f"Skipped {counted(len(self), 'line')} that cannot be read.{which}", *self._problems]


@dataclass(frozen=True)
class Reading:
    """One pass of a reader over one file."""

    options: ReadOptions
    renamer: Renamer
    bad_lines: BadLines
    partition: Mapping[str, str] = field(default_factory=dict)  # columns that the file's path gives
    notes: list[str] = field(default_factory=list)  # said once, after the first pass

    @property
    def wants_audio(self) -> bool:
        """Embedded audio is large, so it is read only for a command that names it."""
        return "audio" in self.renamer.wanted.names

    def keeps_audio(self, name: str) -> bool:
        return self.wants_audio and self.renamer.meaning(name) == "audio"

    def renaming(self, file: object, names: Sequence[str]) -> Renaming:
        return self.renamer.renaming(str(file), [*names, *self._partition_columns(names)])

    def select(self, file: object, names: Sequence[str]) -> list[str]:
        """The columns to read, among all the `names` that a file has."""
        added = self._partition_columns(names)
        return [name for name in self.renaming(file, names).file_columns if name not in added]

    def with_partition(self, piece: Piece) -> Piece:
        added = self._partition_columns(piece.column_names)
        if not added:
            return piece
        values = {name: pa.repeat(pa.scalar(self.partition[name], TEXT), len(piece)) for name in added}
        return replace(piece, data=with_columns(piece.data, values), column_names=piece.column_names + added)

    def _partition_columns(self, names: Sequence[str]) -> list[str]:
        return [name for name in self.partition if name not in names]
