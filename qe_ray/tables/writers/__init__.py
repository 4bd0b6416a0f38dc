"""Rows to a file of the kind that its name says. A new format is one module here, and one line in WRITERS."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO

import pyarrow as pa

from qe_ray.console import say
from qe_ray.errors import UserError
from qe_ray.extras import require_extra
from qe_ray.formatting import counted
from qe_ray.signature import Signatures
from qe_ray.tables.columns import direction_column, with_columns
from qe_ray.tables.compression import COMPRESSORS
from qe_ray.tables.locations import Location, Paths, as_paths
from qe_ray.tables.outputs import atomic, output_file
from qe_ray.tables.parquet import signed, stored_signatures
from qe_ray.tables.readers.formats import TABLE_SUFFIXES
from qe_ray.tables.readers.pieces import slices
from qe_ray.tables.writers.delimited import write_csv, write_tsv
from qe_ray.tables.writers.jsonl import write_jsonl
from qe_ray.tables.writers.parquet import write_parquet
from qe_ray.tables.writers.plain_text import write_aligned, write_translations
from qe_ray.tables.writers.xlsx import write_xlsx

OutputLike = Paths  # one file, or two for the sources and the translations
Writer = Callable[[IO[bytes], Location, pa.Schema, Iterable[pa.Table]], None]

WRITERS: dict[str, Writer] = {
    ".parquet": write_parquet,
    ".jsonl": write_jsonl,
    ".csv": write_csv,
    ".tsv": write_tsv,
    ".xlsx": write_xlsx,
    ".txt": write_translations,
}
_COMPRESSED_INSIDE = (".parquet", ".xlsx")


@dataclass(frozen=True)
class AlignedTargets(Location):
    """The file of sources, with the file of translations whose lines go with it."""

    translations: Location

    def __str__(self) -> str:
        return f"{self.label} and {self.translations}"


def table_target(output: OutputLike | None, inputs: Iterable[Location]) -> Location | None:
    """Where the rows will go. Refuses, before any work is done, what could not be written."""
    if output is None:
        return None
    inputs = list(inputs)
    targets = [output_file(name, inputs) for name in as_paths(output)]
    if len(targets) != 1:
        return _aligned_targets(targets)
    (target,) = targets
    if target.suffix not in WRITERS:
        raise UserError(
            f"qe-ray cannot tell which format to write to {target}. End its name in one of: {', '.join(WRITERS)}. "
            "For two aligned text files, put both names after the tables: TABLE -o clean.en clean.de."
        )
    if target.compression and target.suffix in _COMPRESSED_INSIDE:
        raise UserError(f"{target}: a {target.suffix} file is compressed already. Drop {target.compression}.")
    if target.suffix == ".xlsx":
        require_extra("excel", f"Writing {target}", "xlsxwriter")
    return target


def deliver(table: pa.Table, signatures: Signatures, target: Location | None) -> pa.Table:
    """A command's result, signed, and written if it has somewhere to go."""
    table = table.replace_schema_metadata(signed(table.schema, signatures).metadata)
    if target:
        write_table(target, table.schema, slices(table))
        say(f"Wrote {counted(len(table), 'row')} to {target}")
    return table


def write_table(target: Location, schema: pa.Schema, batches: Iterable[pa.Table]) -> None:
    if not isinstance(target, AlignedTargets):
        if target.suffix != ".parquet":
            schema, batches = _with_direction_columns(schema, batches)
        with atomic(target) as file, _compressed(file, target) as stream:
            WRITERS[target.suffix](stream, target, schema, batches)
        return
    with atomic(target) as sources, atomic(target.translations) as translations:
        with _compressed(sources, target) as first, _compressed(translations, target.translations) as second:
            write_aligned({"src_text": first, "tgt_text": second}, target, schema, batches)
        sources.flush()  # a full disk must show before either file takes the place of an older one


def _with_direction_columns(schema: pa.Schema, batches: Iterable[pa.Table]) -> tuple[pa.Schema, Iterable[pa.Table]]:
    """Only Parquet can hold signatures. Elsewhere a column says that lower is better, or the worst rows would win."""
    signatures = stored_signatures(schema, "the result")
    marks = {direction_column(name): signature.lower_is_better for name, signature in signatures.items()}
    added = [mark for mark, is_lower_better in marks.items() if is_lower_better]
    kept = [field for field in schema if field.name not in marks]  # an earlier model's mark may no longer hold
    if not added and len(kept) == len(schema):
        return schema, batches
    marked = pa.schema([*kept, *(pa.field(mark, pa.bool_()) for mark in added)])
    return marked, (
        with_columns(batch, dict.fromkeys(added, pa.repeat(True, len(batch)))).select(marked.names) for batch in batches
    )


def _aligned_targets(targets: list[Location]) -> AlignedTargets:
    if len(targets) != 2 or any(target.suffix in TABLE_SUFFIXES for target in targets):
        raise UserError(
            "-o takes one table, or two plain text files for the sources and the translations, such as clean.en "
            f"clean.de; not {' '.join(map(str, targets)) or 'nothing'}. Put the tables to read before -o."
        )
    sources, translations = targets
    if sources.real_path == translations.real_path:
        raise UserError(f"-o names {sources} twice. Give the sources and the translations a file each.")
    return AlignedTargets(sources.fs, sources.path, sources.label, translations)


@contextmanager
def _compressed(file: IO[bytes], target: Location) -> Iterator[IO[bytes]]:
    if not target.compression:
        yield file
        return
    with COMPRESSORS[target.compression](file, "wb") as stream:
        yield stream
