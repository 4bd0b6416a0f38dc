"""Large tables made from small ones."""

from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from qe_ray.options import ReadOptions
from qe_ray.tables.columns import TEXT, Wanted, as_text, with_columns
from qe_ray.tables.inputs import Input
from qe_ray.tables.loaded import LABELLED


def write_corpus(data: Sequence[Path], rows: int, target: Path) -> Path:
    """Repeats the tables, numbering each copy's sources so that no copy repeats another's pairs."""
    table = Input.of(list(data), ReadOptions()).read(
        Wanted((*LABELLED, "tgt_system", "src_text", "tgt_text"), ("cometkiwi",))
    )
    table = with_columns(table, {"doc_id": as_text(table["doc_id"])})
    with pq.ParquetWriter(target, table.schema) as writer:
        for copy, start in enumerate(range(0, rows, len(table))):
            number, space = pa.scalar(str(copy), TEXT), pa.scalar(" ", TEXT)
            numbered = {
                name: pc.binary_join_element_wise(table[name], number, space) for name in ("doc_id", "src_text")
            }
            writer.write_table(with_columns(table, numbered)[: rows - start])
    return target
