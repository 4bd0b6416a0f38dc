"""A TABLE argument, or plain text files, as batches under our column names."""

import os
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from qe_ray.console import say
from qe_ray.errors import UserError
from qe_ray.formatting import counted
from qe_ray.options import ReadOptions
from qe_ray.signature import Signatures
from qe_ray.tables import columns
from qe_ray.tables.batches import batch_of, signatures_of
from qe_ray.tables.columns import Wanted
from qe_ray.tables.folders import partition_values, path_below, table_files
from qe_ray.tables.locations import Location, PathLike, Paths
from qe_ray.tables.numbers import ExactIntegers
from qe_ray.tables.parquet import has_sealed_flags
from qe_ray.tables.pooling import pooled_signatures
from qe_ray.tables.readers.formats import read_file
from qe_ray.tables.readers.memory import IN_MEMORY, read_memory
from qe_ray.tables.readers.pieces import Origin, Piece
from qe_ray.tables.readers.plain_text import PlainText
from qe_ray.tables.readers.reading import BadLines, Reading
from qe_ray.tables.readers.wmt_folder import WmtFolder
from qe_ray.tables.renaming import Renamer

TableLike = Any  # a path, a URL or a glob, a list of those, or a table in memory

_FILES_LISTED = 4  # more are summed up in one line


@dataclass(frozen=True)
class _Part:
    """What one reader reads: mostly a single file."""

    name: str  # for a file, its path below the folder or glob that was given
    files: list[Location]
    read: Callable[[Reading], Iterator[Piece]]
    partition: Mapping[str, str] = field(default_factory=dict)


class Shape(NamedTuple):
    """How many rows one file gave, and a schema that fits them all."""

    rows: int
    schema: pa.Schema


class Input:
    """Rows from files or from memory. It can be passed over more than once.

    After a pass it knows its columns, its signatures and where each row came from. With `skip_bad_lines`, a line
    that cannot be read gets no row, and is named and counted.
    """

    def __init__(self, name: str, parts: list[_Part], options: ReadOptions, skip_bad_lines: bool = False) -> None:
        self.name = name
        self.files = [file for part in parts for file in part.files]
        self.options = options
        self.rows = 0
        self.shapes: list[Shape] = []  # one for each name that `each_file` gives
        self.column_names: list[str] = []  # as the files spell them
        self._parts = parts
        self._files_by_label = {str(file): file for file in self.files}
        self._bad_lines = BadLines(skip_bad_lines)
        self._is_one_of_many = False
        self._has_reported = False
        self._signed: list[Signatures] = []  # each distinct set of signatures that a file had
        self._origins: list[tuple[int, Origin]] = []
        _refuse_a_pipe_named_twice(self.files)

    @classmethod
    def of(cls, table: TableLike, options: ReadOptions, *, skip_bad_lines: bool = False) -> Input:
        names = table if isinstance(table, list | tuple) and table else [table]
        if not all(isinstance(name, str | os.PathLike) for name in names):
            return cls(IN_MEMORY, [_Part(IN_MEMORY, [], partial(read_memory, table))], options, skip_bad_lines)
        parts = [part for name in names for part in _parts_of(name)]
        labels = [str(Location.of_input(name)) for name in names]
        label = ", ".join(labels) if len(labels) <= _FILES_LISTED else _summed_up(labels)
        return cls(label, parts, options, skip_bad_lines)

    @classmethod
    def of_plain_text(
        cls,
        sources: Paths,
        translations: Paths,
        references: Paths | None,
        options: ReadOptions,
        *,
        num_samples: int | None = None,
        skip_bad_lines: bool = False,
    ) -> Input:
        """`num_samples` says that the translations have that many lines for each source."""
        text = PlainText(sources, translations, references, num_samples)
        return cls(text.name, [_Part(text.name, text.files, text.read)], options, skip_bad_lines)

    @classmethod
    def of_table_or_plain_text(
        cls,
        table: TableLike,
        sources: Paths | None,
        translations: Paths | None,
        references: Paths | None,
        options: ReadOptions,
        *,
        num_samples: int | None = None,
        skip_bad_lines: bool = False,
    ) -> Input:
        """For a command that takes either. Refuses a mixture of the two."""
        if table is not None and not (sources or translations or references) and num_samples is None:
            return cls.of(table, options, skip_bad_lines=skip_bad_lines)
        if table is None and sources and translations:
            return cls.of_plain_text(
                sources, translations, references, options, num_samples=num_samples, skip_bad_lines=skip_bad_lines
            )
        raise UserError("Give either tables, or plain text files with both -s and -t.")

    def each_file(self) -> Iterator[tuple[str, Input]]:
        """Each file's path below the folder or glob that was given, and an Input of that file alone.

        Such an Input reports nothing, and gives one empty batch if its file has no rows.
        """
        for part in self._parts:
            name = str(part.files[0]) if len(part.files) == 1 else part.name
            single = Input(name, [part], self.options, self._bad_lines.skip)
            single._is_one_of_many = True
            yield part.name, single

    def batches(self, wanted: Wanted) -> Iterator[pa.Table]:
        """One pass over the rows. The batches may differ in their columns: `common_schema` unites them."""
        self.rows, self.shapes, self._origins, self._signed = 0, [], [], []
        renamer, integers = Renamer(wanted, self.options.columns), ExactIntegers()
        counts: Counter[str] = Counter()
        notes: list[str] = []
        empty_files: list[str] = []
        for part in self._parts:
            rows_before, schema = self.rows, pa.schema([])
            reading = Reading(self.options, renamer, self._bad_lines, part.partition, notes)
            for piece in map(reading.with_partition, part.read(reading)):
                batch, origin = batch_of(piece, renamer, self.options, integers), piece.origin
                if self._bad_lines.skip:
                    batch, origin = self._without_long_segments(batch, origin)
                self._take_note_of(piece, renamer)
                counts[origin.file] += len(batch)
                schema = columns.common_schema([schema, batch.schema])
                if len(batch) or (self._is_one_of_many and not self._origins):
                    self._origins.append((self.rows, origin))
                    self.rows += len(batch)
                    yield batch
            if self.rows == rows_before and len(self._parts) > 1:
                empty_files.append(part.name)
            if self.shapes and schema == self.shapes[-1].schema:
                schema = self.shapes[-1].schema  # so that thousands of files share one copy
            self.shapes.append(Shape(self.rows - rows_before, schema))
        if empty_files:
            notes.append(f"Found no rows in {counted(len(empty_files), 'file')}, such as {empty_files[0]}")
        if not self._is_one_of_many:
            self._report(counts, notes)
        elif not self._origins:  # an empty JSON or XML file does not even name its columns
            yield pa.schema(dict.fromkeys(wanted.required, columns.TEXT)).empty_table()

    def read(self, wanted: Wanted) -> pa.Table:
        return columns.concatenated(list(self.batches(replace(wanted, whole=True))))

    def where(self, row: int) -> str:
        """A row's file and line, for a message."""
        start, origin = self._origin_of(row)
        return origin(int(row) - start)

    def file_of(self, row: int) -> Location | None:
        """The file that a row came from, or None for a table in memory."""
        return self._files_by_label.get(self._origin_of(row)[1].file)

    @property
    def skips_bad_lines(self) -> bool:
        return self._bad_lines.skip

    @property
    def skipped_lines(self) -> int:
        return len(self._bad_lines)

    def peek(self) -> tuple[list[str], Signatures]:
        """Our names for the columns of the first file that has any, and its signatures. Needs no earlier pass."""
        renamer = Renamer(Wanted(), self.options.columns)
        for part in self._parts:
            reading = Reading(self.options, renamer, self._bad_lines, part.partition)
            for piece in map(reading.with_partition, part.read(reading)):
                renaming = renamer.renaming(piece.origin.file, piece.column_names)
                return list(renaming.paths), signatures_of(piece, renamer)
        return [], {}

    @property
    def signatures(self) -> Signatures:
        """The signature of each column of scores that is signed in all the files read so far."""
        return pooled_signatures(self._signed, self.name)

    @cached_property
    def has_current_flags(self) -> bool:
        """Whether the stored flags are known to hold for the texts and languages that are read."""
        if self.options.tgt_lang or self.options.columns or not self.files:
            return False
        return all(map(has_sealed_flags, self.files))

    def _origin_of(self, row: int) -> tuple[int, Origin]:
        """The first row of the batch that holds `row`, and where that batch came from."""
        return self._origins[bisect_right(self._origins, row, key=lambda entry: entry[0]) - 1]

    def _take_note_of(self, piece: Piece, renamer: Renamer) -> None:
        self.column_names = list(dict.fromkeys(self.column_names + [name.strip() for name in piece.column_names]))
        if (signatures := signatures_of(piece, renamer)) not in self._signed:
            self._signed.append(signatures)

    def _without_long_segments(self, batch: pa.Table, origin: Origin) -> tuple[pa.Table, Origin]:
        keep = np.ones(len(batch), bool)
        for name in filter(batch.column_names.__contains__, columns.TEXT_COLUMNS):
            for row in columns.long_segments(batch[name]):
                keep[row] = False
                self._bad_lines.reject(origin.file, origin.numbers[row], f"{origin(row)}: {name} is over 1 MB.")
        if keep.all():
            return batch, origin
        return batch.filter(keep), replace(origin, numbers=np.asarray(origin.numbers)[keep].tolist())

    def _report(self, counts: Counter[str], notes: list[str]) -> None:
        remarks = [*dict.fromkeys(notes), *self._bad_lines.summary()]
        if not self.rows:
            raise UserError(" ".join([f"{self.name} has no rows. Check that it is the right file.", *remarks[:3]]))
        if self._has_reported:
            return
        self._has_reported = True
        if len(counts) > _FILES_LISTED:
            say(f"Read {_summed_up(list(counts))}: {counted(self.rows, 'row')}")
        else:
            for file, count in counts.items():
                say(f"Read {file}: {counted(count, 'row')}")
        for remark in remarks:
            say(remark)


def _parts_of(name: PathLike) -> list[_Part]:
    given = Location.of_input(name)
    if wmt_folder := WmtFolder.at(given):
        return [_Part(given.name, wmt_folder.files, wmt_folder.read)]
    return [
        _Part(path_below(given, file), [file], partial(read_file, file), partition_values(given, file))
        for file in table_files(name)
    ]


def _summed_up(names: Sequence[str]) -> str:
    return f"{len(names):,} files from {names[0]} to {names[-1]}"


def _refuse_a_pipe_named_twice(files: list[Location]) -> None:
    times_named = Counter(file.path for file in files)
    for file in files:
        if times_named[file.path] > 1 and file.is_pipe:
            raise UserError(f"{file} is named twice, but a pipe gives its lines only once. Save it to a file.")
