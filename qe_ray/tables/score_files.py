"""Another tool's scores in a file of their own, matched with a table's rows."""

import re
from pathlib import PurePosixPath

import numpy as np
import pyarrow as pa

from qe_ray.errors import UserError
from qe_ray.formatting import counted
from qe_ray.tables.columns import TEXT, Where, missing_column
from qe_ray.tables.inputs import Input
from qe_ray.tables.labels import Labels, label_texts, numbered
from qe_ray.tables.locations import Location
from qe_ray.tables.numbers import to_numbers
from qe_ray.tables.readers.lines import read_lines
from qe_ray.tables.readers.system_scores import read_system_scores

_SYSTEM_AND_SCORE = re.compile(r"\S.*[\t ]\S+")


def read_scores(file: Location, table: pa.Table, table_input: Input) -> np.ndarray:
    """A score for each row of the table, from one number a line or from lines of SYSTEM<tab>SCORE."""
    lines = list(read_lines(file, table_input.options.encoding))
    if lines and _SYSTEM_AND_SCORE.fullmatch(lines[0].strip()):
        return _by_system(file, table, table_input)

    def where(index: int) -> str:
        return f"{file}, line {index + 1}"

    while lines and lines[-1].isspace():
        lines.pop()
    values = np.asarray(to_numbers(pa.chunked_array([pa.array(lines, TEXT)]), "the score", where))
    refuse_gaps(values, "number", where)
    if len(values) != len(table):
        raise UserError(
            f"{file} ends at line {len(values)}, but {table_input.name} has {counted(len(table), 'row')}. "
            "It needs one score for each row, in the same order."
        )
    return values


def refuse_gaps(values: np.ndarray, name: str, where: Where) -> None:
    if (gaps := np.isnan(values)).any():
        raise UserError(
            f"{where(int(gaps.argmax()))} has no {name} (it is empty or NaN). Score that row, or remove it."
        )


def _by_system(file: Location, table: pa.Table, table_input: Input) -> np.ndarray:
    by_system = read_system_scores(file, table_input.options.encoding)
    if "tgt_system" not in table.column_names:
        way_out = f"{file} gives its scores by system, so name that column with --column tgt_system=YOUR_NAME."
        raise missing_column(table_input.name, "tgt_system", table_input.column_names, way_out)
    systems = Labels.of(label_texts(table["tgt_system"], "tgt_system", table_input.where))
    values = np.full(len(table), np.nan)
    for system, rows in systems.masks():
        path = PurePosixPath(system)  # `score -t` names a system after its file
        name = next((name for name in (system, path.name, path.stem) if name in by_system), None)
        if name is None:
            raise UserError(
                f"{file} has no scores for the system {system}; it has {', '.join(list(by_system)[:30])}. "
                f"Rename that system, or remove its rows from {table_input.name}."
            )
        if len(by_system[name]) != rows.sum():
            raise UserError(
                f"{file} has {counted(len(by_system[name]), 'score')} for {name}, but {table_input.name} has "
                f"{counted(int(rows.sum()), 'row')} of it. It needs one score for each row, in the same order."
            )
        values[rows] = by_system[name]
    if "doc_id" in table.column_names:
        _refuse_mixed_orders(file, systems, numbered(table["doc_id"]), table_input)
    return values


def _refuse_mixed_orders(file: Location, systems: Labels, doc_ids: np.ndarray, table_input: Input) -> None:
    """The file has every system's segments in one order, so a table that was shuffled or sorted cannot match it."""
    (first_system, first_rows), *others = systems.masks()
    for system, rows in others:
        if not np.array_equal(doc_ids[rows], doc_ids[first_rows]):
            raise UserError(
                f"In {table_input.name}, the rows of {system} and {first_system} have their doc_ids in different "
                f"orders, so the lines of {file} cannot be matched with them. Sort the rows as the test set is sorted."
            )
