"""Parquet, and the format version and signatures that our own files carry in their metadata."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from qe_ray.errors import UserError
from qe_ray.signature import Signature, Signatures
from qe_ray.tables.locations import Location

FORMAT = 2
_KEY = b"qe_ray"
_FLAGS_SEAL = b"qe_ray_current_flags"
_FORMAT_1_DETAILS = ("mqm_score", "error_spans")


def signed(schema: pa.Schema, signatures: Signatures, current_flags: bool = False) -> pa.Schema:
    """Notes in the metadata which model gave each column of scores that the schema has.

    `current_flags` says that this version computed the flags from the table's present texts and languages.
    """
    stored = {column: asdict(signature) for column, signature in signatures.items() if column in schema.names}
    metadata = {"format": FORMAT, "signatures": stored, "current_flags": current_flags}
    return schema.with_metadata({_KEY: json.dumps(metadata)})


def stored_signatures(schema: pa.Schema, file: str) -> Signatures:
    if _KEY not in (schema.metadata or {}):
        return {}
    try:
        stored = json.loads(schema.metadata[_KEY])
        if stored["format"] > FORMAT:
            raise UserError(f"{file} has format {stored['format']}, from a later qe-ray. Upgrade qe-ray.")
        by_column = _format_1_signatures(stored, schema) if stored["format"] == 1 else stored["signatures"]
        return {column: Signature.from_json(entry) for column, entry in by_column.items() if column in schema.names}
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise UserError(
            f"{file} has damaged qe_ray metadata ({error}), so the model behind its scores is unknown. "
            "Copy the file again, or score it again."
        ) from error


def seal_flags(writer: pq.ParquetWriter) -> None:
    """Lets later commands trust the flags of a schema that was `signed` with `current_flags`.

    The seal goes into the file's footer alone, since the schema's metadata outlives an edit of the texts.
    """
    if json.loads((writer.schema.metadata or {}).get(_KEY, "{}")).get("current_flags"):
        writer.add_key_value_metadata({_FLAGS_SEAL: b"true"})


def has_sealed_flags(file: Location) -> bool:
    """False for a file that another program wrote again, which loses the seal or copies it into the schema."""
    if file.suffix != ".parquet" or file.is_pipe:
        return False
    with opened(file) as parquet:
        in_footer, in_schema = parquet.metadata.metadata or {}, parquet.schema_arrow.metadata or {}
    return _FLAGS_SEAL in in_footer and _FLAGS_SEAL not in in_schema


def _format_1_signatures(stored: dict[str, Any], schema: pa.Schema) -> dict[str, Any]:
    """Format 1 has one signature, that of qe_score, and puts the model's other columns after that one."""
    if not stored["signature"] or "qe_score" not in schema.names:
        return {}
    later = schema.names[schema.names.index("qe_score") :]
    return {"qe_score": stored["signature"] | {"details": [name for name in later if name in _FORMAT_1_DETAILS]}}


@contextmanager
def opened(file: Location, whole_row_groups: bool = True) -> Iterator[pq.ParquetFile]:
    """`whole_row_groups` lets a remote file be fetched in few, large requests."""
    with file.open() if file.compression else file.open_as_stored() as binary:
        try:
            pre_buffer = whole_row_groups and not file.is_local
            yield pq.ParquetFile(
                file.path if allows_threads(file) else binary,
                pre_buffer=pre_buffer,
                buffer_size=0 if pre_buffer else 1 << 20,
                page_checksum_verification=True,
            )
        except (pa.ArrowException, OSError, UnicodeError) as error:
            if isinstance(error, OSError) and error.errno:
                raise  # the system's complaint, not Arrow's about the content
            raise UserError(
                f"{file} is not a whole Parquet file ({str(error).strip()[:200]}). Copy or download it again."
            ) from error


def allows_threads(file: Location) -> bool:
    """Arrow must open the file itself: a thread of its own that holds a Python file at exit aborts the process."""
    return file.is_local and not file.is_pipe and not file.compression


def read_whole(file: Location, columns: list[str] | None = None) -> pa.Table:
    with opened(file) as parquet:
        return parquet.read(columns, use_threads=allows_threads(file))
