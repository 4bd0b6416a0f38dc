"""Parquet, and the format version and signature that our own files carry in their metadata."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import asdict

import pyarrow as pa
import pyarrow.parquet as pq

from qe_ray.errors import UserError
from qe_ray.signature import Signature
from qe_ray.tables.columns import is_audio
from qe_ray.tables.locations import Location
from qe_ray.tables.readers.pieces import PIECE_ROWS, Origin, Piece, Select

FORMAT = 1
_KEY = b"qe_ray"


def signed(schema: pa.Schema, signature: Signature | None) -> pa.Schema:
    return schema.with_metadata({_KEY: json.dumps({"format": FORMAT, "signature": signature and asdict(signature)})})


def stored_signature(schema: pa.Schema, file: str) -> Signature | None:
    if _KEY not in (schema.metadata or {}):
        return None
    stored = json.loads(schema.metadata[_KEY])
    if stored["format"] > FORMAT:
        raise UserError(f"{file} has format {stored['format']}, from a later qe-ray. Upgrade qe-ray.")
    return stored["signature"] and Signature(**stored["signature"])


def read_parquet(file: Location, select: Select) -> Iterator[Piece]:
    # Without read-ahead, a remote file gives up only the chosen columns' bytes, and not its audio.
    with file.reading(), file.fs.open(file.path, "rb", cache_type="none") as binary:
        try:
            remote = not file.is_local
            parquet = pq.ParquetFile(
                binary if remote else file.path, pre_buffer=remote, buffer_size=0 if remote else 1 << 20
            )
            schema = parquet.schema_arrow
            found = [field.name for field in schema if not is_audio(field) and field.name != "__index_level_0__"]
            signature, chosen, start = stored_signature(schema, str(file)), select(found), 1
            batches = parquet.iter_batches(PIECE_ROWS, columns=chosen, use_threads=not remote)
            for batch in batches if parquet.metadata.num_rows else [schema.empty_table().select(chosen)]:
                origin = Origin(str(file), "row", range(start, start + len(batch)))
                yield Piece(pa.table(batch), found, origin, signature=signature)
                start += len(batch)
        except pa.ArrowInvalid as error:
            raise UserError(f"{file} is not a whole Parquet file ({error}). Copy or download it again.") from error


def read_whole(file: Location, columns: list[str] | None = None) -> pa.Table:
    # An Arrow thread that still holds a Python file when the interpreter exits aborts the process.
    with file.open() as binary:
        return pq.ParquetFile(file.path if file.is_local else binary, pre_buffer=False).read(columns, file.is_local)
