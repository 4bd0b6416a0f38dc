"""From a file's own column names and types to ours."""

from __future__ import annotations

import difflib
import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from qe_ray.errors import UserError
from qe_ray.options import MAX_SEGMENT_BYTES

Where = Callable[[int], str]  # a row's index -> "file, line N"

TEXT = pa.large_string()
TEXT_COLUMNS = ("src_text", "tgt_text", "ref_text")
LABEL_COLUMNS = ("src_lang", "tgt_lang", "tgt_system")
OUR_COLUMNS = (*TEXT_COLUMNS, *LABEL_COLUMNS, "doc_id", "score", "qe_score", "flags")
_COMET_NAMES = {"src": "src_text", "mt": "tgt_text", "ref": "ref_text"}


@dataclass(frozen=True)
class Wanted:
    """The columns that a command reads."""

    required: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()
    numbers: tuple[str, ...] = ()  # optional too, unless required; they must hold numbers
    everything: bool = False

    @property
    def names(self) -> tuple[str, ...]:
        return (*self.required, *self.optional, *self.numbers)


def fold(name: str) -> str:
    """Letter case and stray spaces do not tell columns apart."""
    return re.sub(r"[\s_-]+", "_", name.strip().strip("\ufeff").casefold())


class Renamer:
    def __init__(self, wanted: Wanted, mapping: Mapping[str, str]) -> None:
        for ours in mapping:
            if ours not in OUR_COLUMNS:
                raise UserError(f"--column {ours}=… names none of these: {', '.join(OUR_COLUMNS)}.")
        self.wanted, self.mapping = wanted, mapping
        self._spelling = {fold(name): name for name in (*wanted.names, *OUR_COLUMNS)}
        self._mapped = {fold(theirs) for theirs in mapping.values()}

    def knows(self, name: str) -> bool:
        folded = fold(name)
        return folded in self._spelling or folded in _COMET_NAMES or folded in self._mapped

    def plan(self, file: str, found: Sequence[str]) -> dict[str, tuple[str, ...]]:
        """For each wanted column: the file's column, then the path to a field inside it."""
        every = self.paths(file, found)
        return {ours: path for ours, path in every.items() if self.wanted.everything or ours in self.wanted.names}

    def paths(self, file: str, found: Sequence[str]) -> dict[str, tuple[str, ...]]:
        """The same for all of the file's columns."""
        mapped = {ours: self._find(file, theirs, found) for ours, theirs in self.mapping.items()}
        renamed = {path[0]: ours for ours, path in mapped.items() if len(path) == 1}
        present = {fold(name) for name in found} | mapped.keys()
        plan: dict[str, tuple[str, ...]] = {}
        for name in found:
            ours = self._spelling.get(fold(name), name.strip())
            if (meaning := _COMET_NAMES.get(fold(name))) and meaning not in present:
                ours = meaning
            ours = renamed.get(name) or (f"{ours}_original" if ours in mapped else ours)
            if ours in plan and ours in self.wanted.names:
                raise UserError(f"{file} has two columns named {ours}. Rename or remove one.")
            while ours in plan:
                ours += "_"
            plan[ours] = (name,)
        return plan | mapped

    def _find(self, file: str, theirs: str, found: Sequence[str]) -> tuple[str, ...]:
        for head, *fields in ([theirs], theirs.split(".")):
            for name in found:
                if fold(name) == fold(head):
                    return (name, *fields)
        raise missing_column(file, theirs, found, "Correct the --column option.")


def missing_column(file: str, name: str, found: Sequence[str], way_out: str | None = None) -> UserError:
    others = [other for other in found if fold(other) not in OUR_COLUMNS]
    close = difflib.get_close_matches(name, others, 1, 0.7)
    if way_out is None and name not in OUR_COLUMNS:
        way_out = "Choose one of those."
    elif way_out is None:
        way_out = f"Name it with --column {name}={close[0] if close else 'YOUR_NAME'}"
        way_out += f", or pass --{name.replace('_', '-')} CODE." if name.endswith("_lang") else "."
    listed = ", ".join(other[:40] for other in found[:30]) or "none"
    return UserError(f"{file} has no column {name}. Its columns: {listed}. {way_out}")


def is_audio(field: pa.Field) -> bool:
    """Embedded sound, as the Hub's datasets store it. A path to a sound file is not."""
    if pa.types.is_struct(field.type) and {"bytes", "array"} & {child.name for child in field.type}:
        return True
    return fold(field.name) == "audio" and not is_text(field.type)


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def as_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_nested(column.type):
        return pa.chunked_array([_texts(column.to_pylist())])
    if pa.types.is_floating(column.type):  # pandas stores a missing text as NaN
        column = pc.if_else(pc.is_nan(column), None, column)
    return column.cast(TEXT)


def array_of(values: list[Any]) -> pa.Array:
    """Python values as a column; as text where their types disagree."""
    try:
        column = pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        return _texts(values)
    return _texts(values) if "struct<>" in str(column.type) else column  # Parquet cannot hold `{}`


def _texts(values: list[Any]) -> pa.Array:
    def text(value: Any) -> str | None:
        if value is None or isinstance(value, str):
            return value
        return None if value != value else json.dumps(value, ensure_ascii=False, default=str)

    return pa.array(map(text, values), TEXT)


def common_schema(schemas: Iterable[pa.Schema]) -> pa.Schema:
    """Every column of any of them. One whose types cannot be reconciled becomes text."""
    kinds: dict[str, pa.DataType] = {}
    for field in (field for schema in schemas for field in schema):
        if kinds.setdefault(field.name, field.type) != field.type:
            both = [pa.schema([("", kind)]) for kind in (kinds[field.name], field.type)]
            try:
                kinds[field.name] = pa.unify_schemas(both, promote_options="permissive").types[0]
            except pa.ArrowException:
                kinds[field.name] = TEXT
    return pa.schema(kinds)


def conform(batch: pa.Table, schema: pa.Schema) -> pa.Table:
    def column(field: pa.Field) -> Any:
        if field.name not in batch.column_names:
            return pa.nulls(len(batch), field.type)
        found = batch[field.name]
        if found.type == field.type:
            return found
        return as_text(found) if field.type == TEXT else found.cast(field.type, safe=False)

    return pa.table([column(field) for field in schema], schema=schema)


def concatenated(batches: Sequence[pa.Table]) -> pa.Table:
    schema = common_schema(batch.schema for batch in batches)
    return pa.concat_tables(conform(batch, schema) for batch in batches)


def with_columns(table: pa.Table, columns: Mapping[str, Any]) -> pa.Table:
    """Adds them, or replaces those of the same name."""
    return pa.table(dict(zip(table.column_names, table.columns, strict=True)) | dict(columns))


def byte_lengths(column: pa.ChunkedArray) -> np.ndarray:
    return np.asarray(pc.fill_null(pc.binary_length(column), 0))


def refuse_long_segments(batch: pa.Table, names: Iterable[str], where: Where, first_row: int = 0) -> None:
    for name in names:
        if (too_long := byte_lengths(batch[name]) > MAX_SEGMENT_BYTES).any():
            raise UserError(
                f"{where(first_row + int(too_long.argmax()))}: {name} is over 1 MB, of which a model would "
                "read the first few sentences. Split it into segments, or remove it."
            )
