"""Parquet, the only format that keeps every type and the signatures."""

from collections.abc import Iterable
from typing import IO

import pyarrow as pa
import pyarrow.parquet as pq

from qe_ray.tables.locations import Location
from qe_ray.tables.parquet import seal_flags


def write_parquet(file: IO[bytes], target: Location, schema: pa.Schema, batches: Iterable[pa.Table]) -> None:
    with pq.ParquetWriter(file, schema, write_page_checksum=True) as writer:
        for batch in batches:
            if len(batch):
                writer.write_table(batch)
        seal_flags(writer)
