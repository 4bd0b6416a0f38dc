"""Saving and reading small files, for the tests of readers and writers."""

import bz2
import gzip
import lzma

import pyarrow as pa

from qe_ray.options import ReadOptions
from qe_ray.tables.columns import Wanted
from qe_ray.tables.inputs import Input

EVERYTHING = Wanted(everything=True)
TEXTS = Wanted(("src_text", "tgt_text"))
COMPRESS = {
    ".gz": lambda content: gzip.compress(content, mtime=0),
    ".bz2": bz2.compress,
    ".xz": lzma.compress,
    ".zst": lambda content: pa.compress(content, "zstd", asbytes=True),
}


def save(path, text):
    content = text if isinstance(text, bytes) else text.encode()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(COMPRESS.get(path.suffix, bytes)(content))
    return path


def read(table, wanted=EVERYTHING, **options):
    return Input.of(table, ReadOptions(**options)).read(wanted).to_pylist()


def values(rows, *names):
    return [tuple(row[name] for name in names) if len(names) > 1 else row[names[0]] for row in rows]


def pairs(table, **options):
    return values(read(table, TEXTS, **options), "src_text", "tgt_text")
