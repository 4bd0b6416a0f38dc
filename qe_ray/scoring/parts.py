"""Finished parts: the files that keep a model's results between runs."""

import typing
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from qe_ray.console import say
from qe_ray.errors import UserError
from qe_ray.models.protocol import Model
from qe_ray.scoring.keys import KEY
from qe_ray.tables.locations import Location
from qe_ray.tables.outputs import atomic, names_in
from qe_ray.tables.parquet import signed, stored_signatures

_ARROW_TYPES = {float: pa.float64(), int: pa.int32(), str: pa.string(), bool: pa.bool_()}


def result_schema(model: Model) -> pa.Schema:
    always = {"key": pa.binary(KEY.itemsize), "qe_score": pa.float64(), "truncated": pa.bool_()}
    return pa.schema(always | {name: _arrow_type(kind) for name, kind in model.details.items()})


def _arrow_type(kind: Any) -> pa.DataType:
    if typing.is_typeddict(kind):
        return pa.struct({name: _arrow_type(member) for name, member in typing.get_type_hints(kind).items()})
    if inner := [argument for argument in typing.get_args(kind) if argument is not type(None)]:
        return pa.list_(_arrow_type(inner[0])) if typing.get_origin(kind) is list else _arrow_type(inner[0])
    if kind not in _ARROW_TYPES:
        raise UserError(f"A model's details may be float, int, str, bool, a TypedDict or a list of those; not {kind}.")
    return _ARROW_TYPES[kind]


class Parts:
    """One model's parts in a folder. A part's name ends in the hash of its bytes, so that any damage shows."""

    def __init__(self, parent: Location, model: Model, run: str | None = None) -> None:
        """The parts saved under the name of a `run` are left out by a reader that is given the same name."""
        self._run, self.has_saved = run, False
        self.folder, self._signature = parent / model.signature.key, model.signature
        self.schema = signed(result_schema(model), {"qe_score": self._signature})

    def save(self, table: pa.Table) -> None:
        if not len(table):
            return
        sink = pa.BufferOutputStream()
        pq.write_table(table.combine_chunks().replace_schema_metadata(self.schema.metadata), sink, use_dictionary=False)
        content = sink.getvalue()
        with atomic(self.folder / f"part-{self._run or 'job'}-{xxhash.xxh3_128_hexdigest(content)}.parquet") as file:
            file.write(content)
        self.has_saved = True

    def read(self) -> Iterator[pa.Table]:
        for name in names_in(self.folder):
            if not name.startswith("part-") or name.startswith(f"part-{self._run}-"):
                continue
            part = self.folder / name
            if (table := self._verified(name, part.read_bytes())) is None:
                say(f"{part} is damaged, so its pairs will be scored again")
            else:
                yield table

    def _verified(self, name: str, content: bytes) -> pa.Table | None:
        has_hash = name.count("-") > 1  # parts of format 1 have only Parquet's page checksums
        if has_hash and not name.endswith(f"-{xxhash.xxh3_128_hexdigest(content)}.parquet"):
            return None
        try:
            parquet = pq.ParquetFile(pa.BufferReader(content), page_checksum_verification=True)
            table = parquet.read()
            signature = stored_signatures(table.schema, name)["qe_score"]
            table = table.cast(self.schema)
            table.validate(full=True)
        except pa.ArrowException, OSError, ValueError, KeyError, UserError:
            return None
        whole = len(table) == parquet.metadata.num_rows and not any(column.null_count for column in table.columns[:3])
        return table if whole and signature.key == self._signature.key else None
