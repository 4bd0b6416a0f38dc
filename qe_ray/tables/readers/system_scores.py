"""WMT's files of scores: lines of SYSTEM<tab>SCORE, with each system's lines in the order of the segments."""

import numpy as np
import pyarrow as pa

from qe_ray.errors import UserError
from qe_ray.tables.columns import TEXT
from qe_ray.tables.locations import Location
from qe_ray.tables.numbers import to_numbers
from qe_ray.tables.readers.lines import read_lines
from qe_ray.tables.readers.pieces import Origin


def read_system_scores(file: Location, encoding: str | None) -> dict[str, np.ndarray]:
    """Each system's scores, with NaN for `None`."""
    numbers: list[int] = []
    scores: list[str] = []
    rows_by_system: dict[str, list[int]] = {}
    for number, line in enumerate(read_lines(file, encoding), 1):
        if line.isspace():
            continue
        fields = line.split("\t") if "\t" in line else line.rsplit(maxsplit=1)
        if len(fields) != 2:
            raise UserError(f"{file}, line {number} is not a system's name, a tab and a score. Correct it.")
        rows_by_system.setdefault(fields[0].strip(), []).append(len(scores))
        numbers.append(number)
        scores.append(fields[1])
    column = pa.chunked_array([pa.array(scores, TEXT)])
    values = np.asarray(to_numbers(column, "the score", Origin(str(file), "line", numbers)))
    return {system: values[rows] for system, rows in rows_by_system.items()}
