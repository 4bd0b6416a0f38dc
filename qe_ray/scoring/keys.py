"""The 128-bit key of a pair. Finished parts depend on it, so it may never change."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

KEY = np.dtype("S16")


def pair_keys(texts: pa.Table) -> bytes:
    """For each row, XXH3-128 of `<bytes>:<text>:` for each field, without the last colon."""
    fields = [part for column in texts.columns for part in (pc.binary_length(column).cast(column.type), column)]
    joined = pc.binary_join_element_wise(*fields, pa.scalar(":", fields[0].type)).cast(pa.large_binary())
    return b"".join(map(xxhash.xxh3_128_digest, joined.to_numpy()))


def keys_to_arrow(keys: np.ndarray) -> pa.Array:
    return pa.Array.from_buffers(pa.binary(KEY.itemsize), len(keys), [None, pa.py_buffer(keys.tobytes())])


def keys_from_arrow(column: pa.ChunkedArray) -> np.ndarray:
    if not len(column):
        return np.empty(0, KEY)
    keys = column.combine_chunks()
    return np.frombuffer(keys.buffers()[1], KEY, len(keys), keys.offset * KEY.itemsize)
