"""Rows that come as Arrow tables, from Parquet or from memory."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace

import pyarrow as pa

from qe_ray.errors import UserError
from qe_ray.tables.columns import is_audio
from qe_ray.tables.parquet import stored_signatures
from qe_ray.tables.readers.pieces import Origin, Piece
from qe_ray.tables.readers.reading import Reading


def column_names(file: str, schema: pa.Schema, reading: Reading) -> list[str]:
    """The columns, without the index that pandas saves, and without embedded audio unless it is wanted."""
    for name, count in Counter(schema.names).most_common(1):
        if count > 1:
            raise UserError(f"{file} has two columns named {name}. Rename or remove one.")
    names = [field.name for field in schema if not is_audio(field) or reading.keeps_audio(field.name)]
    return [name for name in names if name != "__index_level_0__"]


def arrow_pieces(file: str, schema: pa.Schema, tables: Iterable[pa.Table], reading: Reading) -> Iterator[Piece]:
    """`schema` is that of the whole file. The tables have a piece's size, and at least the selected columns."""
    names, signatures = column_names(file, schema, reading), stored_signatures(schema, file)
    selected = reading.select(file, names)
    unread_audio = [field.name for field in schema if is_audio(field) and field.name not in names]
    no_rows = Piece(pa.table({}), names, Origin(file, "row", ()), unread_audio=unread_audio, signatures=signatures)
    start = 1
    for table in tables:
        origin = Origin(file, "row", range(start, start + len(table)))
        start += len(table)
        yield _with_valid_text(replace(no_rows, data=table.select(selected), origin=origin), reading)
    if start == 1:
        yield replace(no_rows, data=schema.empty_table().select(selected))


def _with_valid_text(piece: Piece, reading: Reading) -> Piece:
    """Arrow takes the bytes of a text column on trust, and would fail on bad ones much later."""
    if _is_valid(piece.data):
        return piece
    origin = piece.origin
    faulty: dict[int, str] = {}
    for name, column in zip(piece.data.column_names, piece.data.columns, strict=True):
        if not _is_valid(column):
            faulty |= {row: name for row in range(len(column)) if not _is_valid(column.take([row]))}
    for row, name in sorted(faulty.items()):
        problem = f"{origin(row)}: {name} holds bytes that are not UTF-8, or another value that its type forbids."
        reading.bad_lines.reject(origin.file, origin.numbers[row], problem, "Correct it, or copy the file again.")
    rows = [row for row in range(len(piece)) if row not in faulty]
    numbers = [origin.numbers[row] for row in rows]
    return replace(piece, data=piece.data.take(pa.array(rows, pa.int64())), origin=replace(origin, numbers=numbers))


def _is_valid(values: pa.Table | pa.ChunkedArray) -> bool:
    try:
        values.validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True
