"""Tables that are already in memory: Arrow, pandas, Polars, Hugging Face Datasets, lists and dictionaries."""

from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Any

import pyarrow as pa

from qe_ray.errors import UserError
from qe_ray.tables.columns import TEXT_COLUMNS, array_of, fold
from qe_ray.tables.readers.arrow import arrow_pieces
from qe_ray.tables.readers.pieces import AUDIO_ROWS, Piece, slices
from qe_ray.tables.readers.reading import Reading
from qe_ray.tables.readers.records import NOT_ONE_TEXT, problem_with, record_pieces, sized

IN_MEMORY = "the table"
_DATASET_ROWS = 2048  # taken at a time: a streamed dataset brings its audio along


def read_memory(table: Any, reading: Reading) -> Iterator[Piece]:
    if isinstance(table, list | tuple) and all(isinstance(row, Mapping) for row in table):
        records = ({str(key): value for key, value in row.items()} for row in table)
        return record_pieces(IN_MEMORY, "row", (sized(*row) for row in enumerate(records, 1)), reading)
    if hasattr(table, "with_format"):
        return _dataset_pieces(table, reading)
    try:
        data = _to_arrow(table, reading)
    except (TypeError, ValueError, pa.ArrowException) as error:
        raise UserError(
            f"Cannot read a {type(table).__name__} as a table ({error!a}). Pass a path, a list of dictionaries, "
            "a Hugging Face Dataset, or a pandas, Polars or Arrow table."
        ) from error
    return arrow_pieces(IN_MEMORY, data.schema, slices(data), reading)


def _dataset_pieces(dataset: Any, reading: Reading) -> Iterator[Piece]:
    if isinstance(dataset, Mapping):
        raise UserError(
            f"This {type(dataset).__name__} holds the splits {', '.join(map(str, dataset))}. "
            f"Pass one of them, such as dataset[{str(next(iter(dataset), 'test'))!r}]."
        )
    # Its `data` would ignore an earlier select, filter or shuffle.
    tables = iter(dataset.with_format("arrow").iter(AUDIO_ROWS if reading.wants_audio else _DATASET_ROWS))
    if (first := next(tables, None)) is not None:
        small_tables = chain.from_iterable(map(slices, chain([first], tables)))
        yield from arrow_pieces(IN_MEMORY, first.schema, (table.combine_chunks() for table in small_tables), reading)


def _to_arrow(table: Any, reading: Reading) -> pa.Table:
    if isinstance(table, pa.Table):
        return table
    if hasattr(table, "to_arrow"):  # Polars
        return table.to_arrow()
    if not (isinstance(table, Mapping) or (hasattr(table, "iloc") and hasattr(table, "columns"))):
        return pa.table(table)
    columns = [(str(name), values) for name, values in table.items()]
    if not reading.wants_audio:
        columns = [(name, values) for name, values in columns if not _is_embedded_audio(name, values)]
    for name, values in columns:
        if reading.renamer.meaning(name) in TEXT_COLUMNS and _holds_objects(values):
            _refuse_nested_texts(name, values)
    return pa.table([_to_array(name, values) for name, values in columns], names=[name for name, _ in columns])


def _refuse_nested_texts(name: str, values: Any) -> None:
    """Among texts, a list would become JSON and be scored. A column of lists alone is refused later, with a hint."""
    kinds = set(map(type, values))
    if str in kinds and not kinds.isdisjoint((list, tuple, dict)):
        number = next(number for number, value in enumerate(values, 1) if type(value) in (list, tuple, dict))
        raise UserError(f"{IN_MEMORY}, row {number}: {name} {NOT_ONE_TEXT} Give each text a row of its own.")


def _holds_objects(values: Any) -> bool:
    """Python's objects, whose types may be mixed."""
    return isinstance(values, list | tuple) or getattr(values, "dtype", None) == "object"


def _is_embedded_audio(name: str, values: Any) -> bool:
    return fold(name) == "audio" and _holds_objects(values) and not all(isinstance(path, str) for path in values)


def _to_array(name: str, values: Any) -> pa.Array | pa.ChunkedArray:
    if isinstance(values, str):
        raise TypeError(f"{name} is one text, not a column of them")
    try:
        if _holds_objects(values):
            return array_of(list(values))
        return values if isinstance(values, pa.ChunkedArray) else pa.array(values)
    except UnicodeEncodeError, RecursionError:
        for number, value in enumerate(values, 1):
            if fault := problem_with(value):
                raise UserError(f"{IN_MEMORY}, row {number}, {name}: {fault[0]}. {fault[1]}") from None
        raise
