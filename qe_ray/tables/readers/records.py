"""Rows that come as dictionaries, as in JSON, XML and Python."""

from array import array
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, compress
from typing import Any

import numpy as np
import pyarrow as pa

from qe_ray.errors import UserError
from qe_ray.tables.columns import MAX_NESTING, TEXT, TEXT_COLUMNS, array_of
from qe_ray.tables.readers.pieces import Origin, Piece, Row, in_runs
from qe_ray.tables.readers.reading import Reading
from qe_ray.tables.renaming import Renaming

Record = Mapping[str, Any]

NOT_ONE_TEXT = "holds a list or an object, not one text."
TOO_DEEP = f"its lists or objects are nested more than {MAX_NESTING} deep"


def sized(number: int, record: Record) -> Row[Record]:
    """The record as a row with an estimated size, for a reader that does not know how much of the file it took."""
    return number, record, sum([len(value) if type(value) is str else _size(value) for value in record.values()])


def _size(value: Any) -> int:
    """A rough size in bytes. It looks only as deep as embedded audio is nested."""
    members = value.values() if isinstance(value, dict) else [value]
    return sum(len(member) for member in members if isinstance(member, bytes | str | list | np.ndarray))


def record_pieces(file: object, unit: str, rows: Iterable[Row[Record]], reading: Reading) -> Iterator[Piece]:
    """A key that a record lacks is null. No rows give no piece."""
    names: list[str] = []
    companions: dict[str, set[str]] = {"src_text": set(), "tgt_text": set()}
    for numbers, records in in_runs(rows):
        if not records:
            return
        keys = dict.fromkeys(chain.from_iterable(records))
        try:
            names, data = _as_table(file, [*names, *keys], records, reading)
        except UnicodeEncodeError, RecursionError:
            numbers, records = _without_faulty(file, unit, numbers, records, reading)
            keys = dict.fromkeys(chain.from_iterable(records))
            names, data = _as_table(file, [*names, *keys], records, reading)
        renaming = reading.renaming(file, names)
        if nested := _nested_texts(data, records, renaming):
            for index, key in sorted(nested.items()):
                problem = f"{file}, {unit} {numbers[index]}: {key} {NOT_ONE_TEXT}"
                reading.bad_lines.reject(file, numbers[index], problem, "Give each text a row of its own.")
            is_sound = [index not in nested for index in range(len(records))]
            numbers, records = list(compress(numbers, is_sound)), list(compress(records, is_sound))
            data = data.filter(is_sound)
        origin = Origin(str(file), unit, array("I", numbers))
        for text in companions.keys() & renaming.needed:
            spellings = [text, *(twin for twin, first in renaming.twins.items() if first == text)]
            text_keys = {renaming.paths[spelling][0] for spelling in spellings}
            if any(data[key].null_count for key in text_keys & keys.keys()) or not text_keys & keys.keys():
                _refuse_other_name(text_keys, companions[text], records, origin)
            else:
                companions[text].update(keys)
        if records:
            yield Piece(data, names, origin)


def problem_with(value: Any) -> tuple[str, str] | None:
    """Why Arrow cannot hold a value, and the way out."""
    try:
        array_of([value])
    except UnicodeEncodeError as error:
        return f"{error.object[error.start]!a} is half of a character", "Remove it."
    except RecursionError:
        return TOO_DEEP, "Flatten or remove that field."
    return None


def _as_table(file: object, keys: list[str], records: list[Record], reading: Reading) -> tuple[list[str], pa.Table]:
    names = list(dict.fromkeys(keys))
    "".join(names).encode()  # a key, too, can hold half of a character
    selected = reading.select(file, names) if records else []
    return names, pa.table({name: array_of([record.get(name) for record in records]) for name in selected})


def _nested_texts(data: pa.Table, records: list[Record], renaming: Renaming) -> dict[int, str]:
    """The index and key of each list or object among texts. As JSON, which `array_of` made, it would be scored."""
    paths = [renaming.paths[name] for name in TEXT_COLUMNS if name in renaming.needed]
    mixed_keys = [key for key, *fields in paths if not fields and key in data.column_names and data[key].type == TEXT]
    return {
        index: key
        for key in mixed_keys
        for index, record in enumerate(records)
        if isinstance(record.get(key), list | tuple | dict)
    }


def _without_faulty(
    file: object, unit: str, numbers: list[int], records: list[Record], reading: Reading
) -> tuple[list[int], list[Record]]:
    sound = []
    for number, record in zip(numbers, records, strict=True):
        suspects = [item for item in (*record, *record.values()) if not (type(item) is str and item.isascii())]
        if fault := next(filter(None, map(problem_with, suspects)), None):
            reading.bad_lines.reject(file, number, f"{file}, {unit} {number}: {fault[0]}.", fault[1])
        else:
            sound.append((number, record))
    return [number for number, _ in sound], [record for _, record in sound]


def _refuse_other_name(text_keys: set[str], companions: set[str], records: list[Record], origin: Origin) -> None:
    """A record may lack a text, but not hold it under a key that is never seen beside the usual one."""
    lacking = []
    for index, record in enumerate(records):
        if text_keys.isdisjoint(record):
            lacking.append(index)
        else:
            companions.update(record)
    for index in lacking:
        for key, value in records[index].items():
            if key not in companions and isinstance(value, str | dict):
                usual = min(text_keys)
                raise UserError(
                    f"{origin(index)} has no {usual}, but has {key}, which the rows with {usual} lack. "
                    f"Use the same names in every row, and set {usual} to null where there is no such text."
                )
