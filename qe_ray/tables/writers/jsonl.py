"""One JSON object a line."""

import json
from collections.abc import Iterable
from typing import IO

import pyarrow as pa

from qe_ray.tables.locations import Location

to_json = json.JSONEncoder(ensure_ascii=False, default=str).encode


def write_jsonl(file: IO[bytes], target: Location, schema: pa.Schema, batches: Iterable[pa.Table]) -> None:
    for batch in batches:
        file.write("".join([to_json(row) + "\n" for row in batch.to_pylist()]).encode())
