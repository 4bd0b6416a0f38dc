"""comet-score's input: a file of sources and a file for each system, a segment a line."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import zip_longest

import pyarrow as pa

from qe_ray.errors import UserError
from qe_ray.formatting import counted
from qe_ray.tables.columns import TEXT
from qe_ray.tables.locations import Location
from qe_ray.tables.readers.lines import read_lines
from qe_ray.tables.readers.pieces import Origin, Piece, in_pieces


def read_systems(
    source: Location, systems: Sequence[Location], reference: Location | None, encoding: str | None
) -> Iterator[Piece]:
    if len({str(system) for system in systems}) < len(systems):
        raise UserError("The same file of translations is given twice. Name each once.")
    for system in systems:
        files = {"src_text": source, "tgt_text": system} | ({"ref_text": reference} if reference else {})
        start = 1
        for piece in in_pieces(_in_step(list(files.values()), encoding)):
            numbers = range(start, start + len(piece))
            columns = {"doc_id": pa.array(numbers, pa.int64()), "tgt_system": pa.repeat(str(system), len(piece))}
            for index, name in enumerate(files):
                columns[name] = pa.array([row[index].strip() for row in piece], TEXT)
            yield Piece(pa.table(columns), list(columns), Origin(str(system), "line", numbers))
            start += len(piece)


def _in_step(files: list[Location], encoding: str | None) -> Iterator[tuple[str, ...]]:
    readers = [read_lines(file, encoding) for file in files]
    for done, row in enumerate(zip_longest(*readers)):
        if None in row:
            counts = [done + (line is not None) + sum(1 for _ in rest) for line, rest in zip(row, readers, strict=True)]
            told = ", ".join(f"{file} has {counted(count, 'line')}" for file, count in zip(files, counts, strict=True))
            raise UserError(f"The files differ in length: {told}. Give each segment one line in every file.")
        yield row
