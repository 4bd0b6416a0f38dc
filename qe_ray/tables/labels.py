"""Columns of labels (languages, ids, systems) as numbers, counted in order of first appearance."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from qe_ray.errors import UserError
from qe_ray.tables.columns import LANGUAGES, Where, as_text
from qe_ray.tables.languages import Language, language, names_in_table, parse_language


class Labels(NamedTuple):
    """A label for each row, as an index into `names`."""

    codes: np.ndarray
    names: list[str]

    def masks(self) -> Iterable[tuple[str, np.ndarray]]:
        """Each label that occurs, by name, with its rows."""
        present = np.flatnonzero(np.bincount(self.codes))
        return ((self.names[code], self.codes == code) for code in sorted(present, key=self.names.__getitem__))

    def renamed(self, names: list[str]) -> Labels:
        """With a new name for each old one. Labels that get the same name are merged."""
        numbers: dict[str, int] = {}
        new_codes = np.array([numbers.setdefault(name, len(numbers)) for name in names], np.int32)
        return Labels(new_codes[self.codes], list(numbers))

    def first_row(self, name: str) -> int:
        return int(np.argmax(self.codes == self.names.index(name)))

    def take(self, rows: np.ndarray) -> Labels:
        return Labels(self.codes[rows], self.names)


def _encode(column: pa.ChunkedArray) -> pa.DictionaryArray:
    return pc.fill_null(as_text(column), "").dictionary_encode().combine_chunks()


def text_labels(column: pa.ChunkedArray) -> Labels:
    """Each distinct text, as it is, is a label. A null counts as the empty text."""
    encoded = _encode(column)
    return Labels(np.asarray(encoded.indices), list(encoded.dictionary.to_numpy(zero_copy_only=False)))


def text_codes(column: pa.ChunkedArray) -> np.ndarray:
    """The codes of `text_labels`, without the work of making the names."""
    return np.asarray(_encode(column).indices)


def labels(column: pa.ChunkedArray, name: str, where: Where, blank: str | None = None) -> Labels:
    """The column's values without stray spaces. An empty one is refused, unless `blank` gives it a label."""
    result = text_labels(pc.utf8_trim_whitespace(as_text(column)))
    if "" not in result.names:
        return result
    if blank is None:
        raise UserError(f"{where(result.first_row(''))} has no {name}. Fill it in, or remove the row.")
    return result.renamed([label or blank for label in result.names])


def combined(*codes: np.ndarray) -> np.ndarray:
    """One number for each distinct combination."""
    result = np.zeros(len(codes[0]), np.int64)
    for column in codes:
        mixed = result * (int(column.max(initial=0)) + 1) + column
        result = np.asarray(pa.array(mixed).dictionary_encode().indices, np.int64)
    return result


def spelled_languages(column: pa.ChunkedArray, name: str, where: Where) -> tuple[Labels, list[Language]]:
    """The column's labels, and the language that each stands for. Anything but a language is refused."""
    spellings, parsed = labels(column, name, where), []
    for spelling in spellings.names:
        if (spelled := parse_language(spelling)) is None:
            row = spellings.first_row(spelling)
            raise UserError(f"{where(row)}: {name} is {spelling[:40]!r}. Write a language code, such as de.")
        parsed.append(spelled)
    return spellings, parsed


def languages(column: pa.ChunkedArray, name: str, where: Where) -> Labels:
    """Bare language codes. Varieties such as pt_BR and pt_PT stay apart only where a table has both."""
    spellings, parsed = spelled_languages(column, name, where)
    names = names_in_table(parsed)
    return spellings.renamed([names[spelled] for spelled in parsed])


def language_pairs(table: pa.Table, where: Where) -> Labels:
    """Each row's language pair, such as `en-de`. A table without languages has one pair, named `all`."""
    sides = [languages(table[name], name, where) for name in LANGUAGES if name in table.column_names]
    if not sides:
        return Labels(np.zeros(len(table), np.int32), ["all"])
    if len(sides) == 1:
        return sides[0]
    source, target = sides
    names = [f"{first}-{second}" for first in source.names for second in target.names]
    return Labels(source.codes * len(target.names) + target.codes, names)


def target_language(pair: str) -> str:
    return language(pair.rpartition("-")[2])
