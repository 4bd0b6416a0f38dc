"""Parquet, and the format version and signatures that our own files carry in their metadata."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from qe_ray.errors import UserError
from qe_ray.signature import Signature, Signatures
from qe_ray.tables.columns import is_audio
from qe_ray.tables.locations import Location
from qe_ray.tables.readers.pieces import PIECE_ROWS, Origin, Piece, Select

FORMAT = 2
_KEY = b"qe_ray"
_FORMAT_1_DETAILS = ("mqm_score", "error_spans")


def signed(schema: pa.Schema, signatures: Signatures) -> pa.Schema:
    """Notes in the metadata which model gave each column of scores that the schema has."""
    stored = {column: asdict(signature) for column, signature in signatures.items() if column in schema.names}
    return schema.with_metadata({_KEY: json.dumps({"format": FORMAT, "signatures": stored})})


def stored_signatures(schema: pa.Schema, file: str) -> Signatures:
    if _KEY not in (schema.metadata or {}):
        return {}
    try:
        stored = json.loads(schema.metadata[_KEY])
        if stored["format"] > FORMAT:
            raise UserError(f"{file} has format {stored['format']}, from a later qe-ray. Upgrade qe-ray.")
        by_column = _format_1_signatures(stored, schema) if stored["format"] == 1 else stored["signatures"]
        return {column: Signature.from_json(entry) for column, entry in by_column.items() if column in schema.names}
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UserError(
            f"{file} has damaged qe_ray metadata ({error}), so the model behind its scores is unknown. "
            "Copy the file again, or score it again."
        ) from error


def _format_1_signatures(stored: dict[str, Any], schema: pa.Schema) -> dict[str, Any]:
    """Format 1 has one signature, that of qe_score, and puts the model's other columns after that one."""
    if not stored["signature"] or "qe_score" not in schema.names:
        return {}
    later = schema.names[schema.names.index("qe_score") :]
    return {"qe_score": stored["signature"] | {"details": [name for name in later if name in _FORMAT_1_DETAILS]}}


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
            signatures, chosen, start = stored_signatures(schema, str(file)), select(found), 1
            batches = parquet.iter_batches(PIECE_ROWS, columns=chosen, use_threads=not remote)
            for batch in batches if parquet.metadata.num_rows else [schema.empty_table().select(chosen)]:
                origin = Origin(str(file), "row", range(start, start + len(batch)))
                yield Piece(pa.table(batch), found, origin, signatures=signatures)
                start += len(batch)
        except pa.ArrowInvalid as error:
            raise UserError(f"{file} is not a whole Parquet file ({error}). Copy or download it again.") from error


def read_whole(file: Location, columns: list[str] | None = None) -> pa.Table:
    # An Arrow thread that still holds a Python file when the interpreter exits aborts the process.
    with file.open() as binary:
        return pq.ParquetFile(file.path if file.is_local else binary, pre_buffer=False).read(columns, file.is_local)
