"""A TABLE argument as batches under our column names."""

from __future__ import annotations

import contextlib
import os
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from qe_ray.console import say
from qe_ray.errors import UserError
from qe_ray.formatting import counted
from qe_ray.options import ReadOptions
from qe_ray.signature import Signature, Signatures
from qe_ray.tables import columns
from qe_ray.tables.columns import TEXT, Renamer, Wanted
from qe_ray.tables.folders import table_files
from qe_ray.tables.locations import Location, PathLike
from qe_ray.tables.numbers import to_numbers
from qe_ray.tables.parquet import read_parquet
from qe_ray.tables.readers.delimited import read_delimited
from qe_ray.tables.readers.pieces import Origin, Piece, Select
from qe_ray.tables.readers.plain_text import read_systems
from qe_ray.tables.readers.records import IN_MEMORY, read_jsonl, read_memory

TableLike = Any  # a path, a URL or a glob, a list of those, or a table in memory


class Input:
    """After a pass over it, it knows its columns, its signatures and where each row came from."""

    def __init__(
        self, name: str, files: list[Location], pieces: Callable[[Renamer], Iterator[Piece]], options: ReadOptions
    ) -> None:
        self.name, self.files, self.options, self._pieces = name, files, options, pieces
        self.rows = 0
        self.found: list[str] = []
        self._signed: list[Signatures] = []  # each distinct set of signatures that a file had
        self._origins: list[tuple[int, Origin]] = []

    @classmethod
    def of(cls, table: TableLike, options: ReadOptions) -> Input:
        names = table if isinstance(table, list | tuple) and table else [table]
        if not all(isinstance(name, str | os.PathLike) for name in names):
            return cls(IN_MEMORY, [], lambda renamer: read_memory(table, _selector(renamer, IN_MEMORY)), options)
        files = [file for name in names for file in table_files(name)]

        def pieces(renamer: Renamer) -> Iterator[Piece]:
            for file in files:
                yield from _read_file(file, renamer, options.encoding)

        return cls(", ".join(map(os.fspath, names)), files, pieces, options)

    @classmethod
    def of_plain_text(
        cls, source: PathLike, systems: Sequence[PathLike], reference: PathLike | None, options: ReadOptions
    ) -> Input:
        first, others = Location.of(source), [Location.of(system) for system in systems]
        last = None if reference is None else Location.of(reference)
        files = [first, *others] + ([last] if last else [])
        return cls(str(first), files, lambda _: read_systems(first, others, last, options.encoding), options)

    def batches(self, wanted: Wanted) -> Iterator[pa.Table]:
        """Their schemas may differ: see `common_schema`."""
        first_pass = not self._origins
        self.rows, self._origins, self._signed, renamer = 0, [], [], Renamer(wanted, self.options.columns)
        counts: dict[str, int] = {}
        for piece in self._pieces(renamer):
            batch = self._ours(piece, renamer)
            self.found = list(dict.fromkeys(self.found + [name.strip() for name in piece.found]))
            if (signatures := _signatures(piece, renamer)) not in self._signed:
                self._signed.append(signatures)
            counts[piece.origin.file] = counts.get(piece.origin.file, 0) + len(batch)
            if len(batch):
                self._origins.append((self.rows, piece.origin))
                self.rows += len(batch)
                yield batch
        if not self.rows:
            raise UserError(f"{self.name} has no rows. Check that it is the right file.")
        for file, count in counts.items() if first_pass else ():
            say(f"Read {file}: {counted(count, 'row')}")

    def read(self, wanted: Wanted) -> pa.Table:
        return columns.concatenated(list(self.batches(wanted)))

    def signed_columns(self) -> list[str]:
        """The columns of scores that its first file signs. Needs no earlier pass."""
        renamer = Renamer(Wanted(), self.options.columns)
        return list(_signatures(next(self._pieces(renamer)), renamer))

    @property
    def signatures(self) -> Signatures:
        """Of each column of scores that all the files read so far sign."""
        columns = dict.fromkeys(column for signatures in self._signed for column in signatures)
        pooled = {column: self._pooled_signature(column) for column in columns}
        return {column: signature for column, signature in pooled.items() if signature}

    def _pooled_signature(self, column: str) -> Signature | None:
        known = [signatures[column] for signatures in self._signed if column in signatures]
        if other := next((signature for signature in known if not signature.same_metric(known[0])), None):
            raise UserError(f"{self.name} mixes the scores of {known[0]} and {other}. Score it all with one model.")
        if len(known) < len(self._signed):
            return None
        ran = {name: "+".join(sorted({getattr(each, name) for each in known})) for name in ("engine", "precision")}
        return replace(known[0], engine=ran["engine"], precision=ran["precision"])

    def where(self, row: int) -> str:
        start, origin = self._origins[bisect_right(self._origins, row, key=lambda entry: entry[0]) - 1]
        return origin(int(row) - start)

    def _ours(self, piece: Piece, renamer: Renamer) -> pa.Table:
        file, wanted = piece.origin.file, renamer.wanted
        found = {name: _column(piece, name, path) for name, path in renamer.plan(file, piece.found).items()}
        for name in ("src_lang", "tgt_lang"):
            if (code := getattr(self.options, name)) and (wanted.everything or name in wanted.names):
                given = found.get(name, pa.nulls(len(piece.origin.numbers), TEXT))
                found[name] = pc.if_else(pc.fill_null(pc.equal(given, ""), True), pa.scalar(code, TEXT), given)
        for name in wanted.required:
            if name not in found:
                raise columns.missing_column(file, name, piece.found)
        for name in found.keys() & {*wanted.numbers, "score", "qe_score"}:
            # A command that only carries scores along has no reason to refuse odd ones.
            with contextlib.suppress(*[] if name in wanted.numbers else [UserError]):
                found[name] = to_numbers(found[name], name, piece.origin, piece.decimal_comma)
        return pa.table(found or {"row": pa.nulls(len(piece.origin.numbers))})


def _signatures(piece: Piece, renamer: Renamer) -> Signatures:
    """A signature follows its column to our name for it."""
    if not piece.signatures:
        return {}
    paths = renamer.paths(piece.origin.file, piece.found)
    return {ours: piece.signatures[path[0]] for ours, path in paths.items() if path[0] in piece.signatures}


def _selector(renamer: Renamer, file: str) -> Select:
    return lambda found: list(dict.fromkeys(path[0] for path in renamer.plan(file, found).values()))


def _read_file(file: Location, renamer: Renamer, encoding: str | None) -> Iterator[Piece]:
    select = _selector(renamer, str(file))
    if file.suffix in (".parquet", ".pq"):
        return read_parquet(file, select)
    if file.suffix in (".jsonl", ".ndjson", ".json"):
        return read_jsonl(file, encoding, select)
    if file.suffix in (".csv", ".tsv", ".txt"):
        return read_delimited(file, encoding, renamer.knows, select)
    raise UserError(f"{file} is of no known kind. Save it as .parquet, .jsonl, .csv or .tsv.")


def _column(piece: Piece, name: str, path: tuple[str, ...]) -> pa.ChunkedArray:
    column = piece.data[path[0]]
    for field in path[1:]:
        fields = [child.name for child in column.type] if pa.types.is_struct(column.type) else []
        if field not in fields:
            inside = [f"{path[0]}.{child}" for child in fields] or piece.found
            raise columns.missing_column(piece.origin.file, ".".join(path), inside, "Correct the --column option.")
        column = pc.struct_field(column, field)
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    is_ours = name in (*columns.TEXT_COLUMNS, *columns.LABEL_COLUMNS)
    if is_ours and pa.types.is_nested(column.type):
        raise UserError(
            f"{piece.origin.file}: {name} holds {column.type}, not text. "
            f"Name a field inside it with --column {name}={path[0]}.FIELD."
        )
    try:
        return columns.as_text(column) if is_ours or columns.is_text(column.type) else column
    except pa.ArrowInvalid as error:
        raise UserError(f"{piece.origin.file}: {name} holds bytes that are not UTF-8. Save it as text.") from error
