"""Parquet, read a few rows at a time so that long texts cannot fill the memory."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from qe_ray.tables.locations import Location
from qe_ray.tables.parquet import allows_threads, opened
from qe_ray.tables.readers.arrow import arrow_pieces, column_names
from qe_ray.tables.readers.pieces import AUDIO_ROWS, PIECE_BYTES, PIECE_ROWS, Piece, read_ahead
from qe_ray.tables.readers.reading import Reading

# A file does not say how large its rows are once decoded, so few are decoded at a time.
_ROWS_AT_A_TIME = 256


def read_parquet(file: Location, reading: Reading) -> Iterator[Piece]:
    with opened(file, whole_row_groups=not reading.wants_audio) as parquet:
        schema = parquet.schema_arrow
        selected = reading.select(file, column_names(str(file), schema, reading))
        tables: Iterator[pa.Table]
        if reading.renamer.wanted.whole and allows_threads(file) and not reading.wants_audio:
            tables = read_ahead(map(pa.table, parquet.iter_batches(PIECE_ROWS, columns=selected)))
        else:
            tables = _tables(parquet, selected, AUDIO_ROWS if reading.wants_audio else _ROWS_AT_A_TIME)
        yield from arrow_pieces(str(file), schema, tables, reading)


def _tables(parquet: pq.ParquetFile, columns: list[str], step: int) -> Iterator[pa.Table]:
    gathered: list[pa.RecordBatch] = []
    rows = size = 0
    # Arrow would fetch and keep all the row groups of a remote file at once.
    for group in range(parquet.num_row_groups):
        for batch in parquet.iter_batches(step, [group], columns, use_threads=False):
            gathered.append(batch)
            rows += len(batch)
            size += batch.get_total_buffer_size()
            if size >= PIECE_BYTES or rows >= PIECE_ROWS:
                yield pa.Table.from_batches(gathered).combine_chunks()
                gathered, rows, size = [], 0, 0
    if gathered:
        yield pa.Table.from_batches(gathered).combine_chunks()
