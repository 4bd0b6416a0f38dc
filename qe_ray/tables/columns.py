"""Our columns: their names, their types, and how batches whose types differ are joined."""

import difflib
import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from qe_ray.console import say
from qe_ray.errors import UserError
from qe_ray.options import MAX_SEGMENT_BYTES

Where = Callable[[int], str]  # a row's index -> "file, line N"

TEXT = pa.large_string()
TEXT_COLUMNS = ("src_text", "tgt_text", "ref_text")
LANGUAGES = ("src_lang", "tgt_lang")
LABEL_COLUMNS = (*LANGUAGES, "tgt_system")
OUR_COLUMNS = (*TEXT_COLUMNS, *LABEL_COLUMNS, "lp", "doc_id", "score", "qe_score", "flags")
AUDIO_COLUMNS = ("audio", "audio_path")
MAX_NESTING = 32  # Arrow's files and Parquet give up not far beyond this


@dataclass(frozen=True)
class Wanted:
    """The columns that a command reads."""

    required: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()
    numbers: tuple[str, ...] = ()  # optional too, unless required; they must hold numbers
    everything: bool = False
    whole: bool = False  # all rows will be held at once, so a reader need not spare memory

    @property
    def names(self) -> tuple[str, ...]:
        return (*self.required, *self.optional, *self.numbers)

    def includes(self, name: str) -> bool:
        return self.everything or name in self.names


def fold(name: str) -> str:
    """A column's name in the form that is compared: letter case and stray spaces do not tell columns apart."""
    return re.sub(r"[\s_-]+", "_", name.strip().strip("\ufeff").casefold())


def direction_column(metric: str) -> str:
    """The column whose presence says that a lower score is better, in a file that cannot hold signatures."""
    return f"{metric}_lower_is_better"


def missing_column(file: str, name: str, present: Sequence[str], way_out: str | None = None) -> UserError:
    if way_out is None and name not in OUR_COLUMNS:
        way_out = "Choose one of those."
    elif way_out is None:
        others = [other for other in present if fold(other) not in OUR_COLUMNS]
        close = difflib.get_close_matches(name, others, 1, 0.7)
        way_out = f"Name it with --column {name}={close[0] if close else 'YOUR_NAME'}"
        way_out += f", or pass --{name.replace('_', '-')} CODE." if name in LANGUAGES else "."
        if name == "src_text" and not set(AUDIO_COLUMNS).isdisjoint(map(fold, present)):
            way_out += " To get it from the audio, run `qe-ray transcribe` first."
    listed = ", ".join(other[:40] for other in present[:30]) or "none"
    return UserError(f"{file} has no column {name}. Its columns: {listed}. {way_out}")


def is_audio(field: pa.Field) -> bool:
    """Embedded sound, as the Hub's datasets store it. A path to a sound file is not."""
    if pa.types.is_struct(field.type) and {"bytes", "array"} & {child.name for child in field.type}:
        return True
    return fold(field.name) == "audio" and not is_text(field.type)


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def is_too_deep(kind: pa.DataType) -> bool:
    level = [kind]
    for _ in range(MAX_NESTING + 1):
        level = [parent.field(index).type for parent in level for index in range(parent.num_fields)]
        if not level:
            return False
    return True


def is_filled(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """False for a null, a NaN and an empty text."""
    if is_text(column.type):
        return pc.fill_null(pc.not_equal(column, ""), False)
    return pc.invert(pc.is_null(column, nan_is_null=True))


def as_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_nested(column.type):
        return pa.chunked_array([_texts(column.to_pylist())])
    if pa.types.is_floating(column.type):  # pandas stores a missing text as NaN
        column = pc.if_else(pc.is_nan(column), None, column)
    return column.cast(TEXT)


def array_of(values: list[Any]) -> pa.Array:
    """Python values as a column; as text where their types disagree.

    Raises UnicodeEncodeError for half of a character, and RecursionError for values that are nested too deeply.
    """
    try:
        column = pa.array(values, from_pandas=True)
    except pa.ArrowException, OverflowError, TypeError:
        return _texts(values)
    if is_too_deep(column.type):
        raise RecursionError
    return _texts(values) if "struct<>" in str(column.type) else column  # Parquet cannot hold `{}`


def _texts(values: list[Any]) -> pa.Array:
    def text(value: Any) -> str | None:
        if value is None or isinstance(value, str):
            return value
        return None if value != value else json.dumps(value, ensure_ascii=False, default=str)

    return pa.array(map(text, values), TEXT)


def common_schema(schemas: Iterable[pa.Schema]) -> pa.Schema:
    """A schema with every column of any of these. A column whose types cannot be reconciled becomes text."""
    kinds: dict[str, pa.DataType] = {}
    for schema in schemas:
        for name, kind in zip(schema.names, schema.types, strict=True):
            if kinds.setdefault(name, kind) != kind:
                kinds[name] = _common_type(kinds[name], kind)
    return pa.schema(kinds)


def _common_type(first: pa.DataType, second: pa.DataType) -> pa.DataType:
    both = (first, second)
    if any(map(pa.types.is_floating, both)) and any(map(pa.types.is_decimal, both)):
        return TEXT  # a float would round the decimal
    try:
        return pa.unify_schemas([pa.schema([("", kind)]) for kind in both], promote_options="permissive").types[0]
    except pa.ArrowException:
        return TEXT


def conform(batch: pa.Table, schema: pa.Schema) -> pa.Table:
    """The batch under a `common_schema`. No value changes."""
    if batch.schema.equals(schema):
        return batch.replace_schema_metadata(schema.metadata)
    present = dict(zip(batch.column_names, batch.columns, strict=True))
    columns = [
        _converted(present[field.name], field) if field.name in present else pa.nulls(len(batch), field.type)
        for field in schema
    ]
    return pa.table(columns, schema=schema)


def _converted(column: pa.ChunkedArray, field: pa.Field) -> pa.ChunkedArray:
    try:
        return as_text(column) if field.type == TEXT else column.cast(field.type)
    except pa.ArrowException as error:
        raise UserError(
            f"The column {field.name} has different types in different files or rows, and no one type holds all "
            f"its values ({error}). Save it with one type throughout."
        ) from error


def concatenated(batches: Sequence[pa.Table]) -> pa.Table:
    schema = common_schema(batch.schema for batch in batches)
    return pa.concat_tables(conform(batch, schema) for batch in batches)


def with_results(table: pa.Table, results: Mapping[str, Any]) -> pa.Table:
    """The table with a command's new columns. One that it has under such a name stays, as NAME_original."""
    names = list(table.column_names)
    for position, name in enumerate(table.column_names):
        if fold(name) in results:
            while names[position] in table.column_names:
                names[position] += "_original"
            say(f"The table's own {name} is kept as {names[position]}")
    return with_columns(table.rename_columns(names), results)


def with_columns(table: pa.Table, columns: Mapping[str, Any]) -> pa.Table:
    """The table with these columns added, or in place of those of the same name."""
    return pa.table(dict(zip(table.column_names, table.columns, strict=True)) | dict(columns))


def byte_lengths(column: pa.ChunkedArray) -> np.ndarray:
    return np.asarray(pc.fill_null(pc.binary_length(column), 0))


def long_segments(column: pa.ChunkedArray) -> list[int]:
    """The rows whose text is too long to be scored."""
    return list(map(int, np.flatnonzero(byte_lengths(column) > MAX_SEGMENT_BYTES)))


def refuse_long_segments(batch: pa.Table, names: Iterable[str], where: Where, first_row: int = 0) -> None:
    for name in names:
        if rows := long_segments(batch[name]):
            raise UserError(
                f"{where(first_row + rows[0])}: {name} is over 1 MB, of which a model would "
                "read the first few sentences. Split it into segments, or remove it."
            )
