"""Which reader a file gets. A new format is one module beside this one, and one line in a table here."""

from collections.abc import Callable, Iterator

from qe_ray.errors import UserError
from qe_ray.tables.locations import Location
from qe_ray.tables.readers.delimited import read_delimited
from qe_ray.tables.readers.json_files import read_json
from qe_ray.tables.readers.parquet import read_parquet
from qe_ray.tables.readers.pieces import Piece
from qe_ray.tables.readers.reading import Reading
from qe_ray.tables.readers.tmx import read_tmx
from qe_ray.tables.readers.wmt_xml import read_wmt_xml
from qe_ray.tables.readers.xliff import read_xliff
from qe_ray.tables.readers.xlsx import read_xlsx
from qe_ray.tables.readers.xml_files import root_name

Reader = Callable[[Location, Reading], Iterator[Piece]]

_BY_ROOT_ELEMENT: dict[str, Reader] = {"tmx": read_tmx, "xliff": read_xliff, "dataset": read_wmt_xml}


def _read_xml(file: Location, reading: Reading) -> Iterator[Piece]:
    if (root := root_name(file)) not in _BY_ROOT_ELEMENT:
        raise UserError(
            f"{file} starts with <{root}>, so it is not TMX, XLIFF or WMT's XML. Export it as one of those."
        )
    return _BY_ROOT_ELEMENT[root](file, reading)


READERS: dict[str, Reader] = {
    ".parquet": read_parquet,
    ".pq": read_parquet,
    ".jsonl": read_json,
    ".ndjson": read_json,
    ".json": read_json,
    ".csv": read_delimited,
    ".tsv": read_delimited,
    ".txt": read_delimited,
    ".xlsx": read_xlsx,
    ".tmx": _read_xml,
    ".xlf": _read_xml,
    ".xliff": _read_xml,
    ".sdlxliff": _read_xml,
    ".mqxliff": _read_xml,
    ".xml": _read_xml,
}
TABLE_SUFFIXES = tuple(suffix for suffix in READERS if suffix != ".txt")  # a .txt file may be plain text too

# A pipe has no name to go by. Anything else in one is taken for CSV or TSV.
_BY_FIRST_BYTES: dict[tuple[bytes, ...], Reader] = {
    (b"PAR1",): read_parquet,
    (b"PK\x03\x04",): read_xlsx,
    (b"{",): read_json,
    (b"[{", b"[\n", b"[\r", b"[ {"): read_json,
    (b"<?xml", b"<!", b"<tmx", b"<xliff", b"<dataset"): _read_xml,
}


def read_file(file: Location, reading: Reading) -> Iterator[Piece]:
    if file.suffix in READERS:
        return READERS[file.suffix](file, reading)
    if not file.is_pipe:
        raise UserError(
            f"{file} is not named like a table. End its name in one of {', '.join(READERS)}, "
            "or pipe it in and give - as the table. Plain text goes to `score` with -s and -t."
        )
    with file.open() as binary:
        start = binary.read(1024).removeprefix(b"\xef\xbb\xbf").lstrip()
    reader = next((reader for marks, reader in _BY_FIRST_BYTES.items() if start.startswith(marks)), read_delimited)
    return reader(file, reading)
