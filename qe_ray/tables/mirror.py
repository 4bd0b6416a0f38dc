"""An output folder with one file for each input file, under the same names and subfolders."""

from collections import Counter
from collections.abc import Iterator, Sequence

import pyarrow as pa

from qe_ray.errors import UserError
from qe_ray.tables.columns import conform
from qe_ray.tables.inputs import Input, Shape
from qe_ray.tables.locations import Location, as_paths
from qe_ray.tables.output_folder import OutputFolder
from qe_ray.tables.outputs import output_location
from qe_ray.tables.readers.formats import READERS
from qe_ray.tables.writers import WRITERS, OutputLike, table_target, write_table


class Mirror:
    """The output folder. An `ending` such as `jsonl.gz` sets the format; without one, each file keeps its own."""

    def __init__(self, location: Location, table_input: Input, ending: str | None) -> None:
        self.location = location
        _refuse_nesting(location, table_input)
        self._names = _output_names([name for name, _ in table_input.each_file()], ending)
        for name in self._names:
            table_target((location / name).label, [])
        self._folder = OutputFolder(location, "filter", [])
        self._folder.check(self._names)

    @classmethod
    def if_asked_for(cls, output: OutputLike | None, table_input: Input, ending: str | None) -> Mirror | None:
        """`output` means a folder if it has no file's ending, and the input is a folder, a glob or several files."""
        names = as_paths(output or ())
        is_one_file = [file.label for file in table_input.files] == [table_input.name]
        if len(names) == 1 and table_input.files and not is_one_file:
            location = output_location(names[0])
            if not location.suffix or location.label.endswith("/") or location.is_folder():
                return cls(location, table_input, ending)
        if ending:
            raise UserError("--format is for filtering a folder into a folder. A single file's name sets its format.")
        return None

    def write(self, shapes: Sequence[Shape], batches: Iterator[tuple[int, pa.Table]]) -> None:
        """Each batch comes with the number of input rows that it was cut from. None of them spans two files."""

        def batches_of_file(shape: Shape) -> Iterator[pa.Table]:
            rows_left = shape.rows
            while rows_left > 0:
                input_rows, batch = next(batches)
                rows_left -= input_rows
                yield conform(batch, shape.schema)

        with self._folder.held():
            self._folder.begin(self._names)
            for name, shape in zip(self._names, shapes, strict=True):
                write_table(self._folder.file(name), shape.schema, batches_of_file(shape))
            next(batches, None)  # lets the reader finish, and make its last checks


def _refuse_nesting(output: Location, table_input: Input) -> None:
    def as_folder(location: Location) -> str:
        return str(location.fs.unstrip_protocol(location.real_path)).rstrip("/") + "/"

    folder = as_folder(output)
    holds_input = any(as_folder(file).startswith(folder) for file in table_input.files)
    if holds_input or folder.startswith(as_folder(Location.of(table_input.name))):
        raise UserError(
            f"Of {output} and {table_input.name}, one lies inside the other, so outputs would mix with inputs. "
            "Choose an -o beside the input's folder."
        )


def _output_names(input_names: list[str], ending: str | None) -> list[str]:
    name, times = Counter(input_names).most_common(1)[0]
    if times > 1:
        raise UserError(
            f"Two inputs are named {name}, and would be written to one file. Name the folder that holds both."
        )
    if ending is None:
        for name in input_names:
            if Location.of(name).suffix not in WRITERS:
                raise UserError(f"qe-ray cannot write the format of {name}. Choose one with --format, such as parquet.")
        return input_names
    stems = list(map(_stem, input_names))
    if len(set(stems)) < len(stems):  # such as a.csv.parquet and a.jsonl.parquet
        stems = input_names
    return [f"{stem}.{ending.lstrip('.')}" for stem in stems]


def _stem(name: str) -> str:
    """`a` for a.jsonl.gz, and for a.jsonl.parquet too."""
    file = Location.of(name)
    return _stem(name.removesuffix(file.ending)) if file.suffix in READERS else name
