"""Columns of labels (languages, ids, systems) as numbers, counted in order of first appearance."""

import unicodedata
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import NamedTuple

import numpy as np
import polars as pl
import pyarrow as pa

from qe_ray.errors import UserError
from qe_ray.tables.columns import LANGUAGES, Where, as_text
from qe_ray.tables.languages import Language, names_in_table, parse_language

Naming = Callable[[Collection[Language]], Mapping[Language, str]]


class Labels(NamedTuple):
    """A label for each row, as an index into `names`."""

    codes: np.ndarray
    names: list[str]

    @classmethod
    def of(cls, texts: pl.Series) -> Labels:
        codes, names = _encoded(texts.cast(pl.String))
        return cls(codes, names.to_pylist())

    def masks(self) -> Iterable[tuple[str, np.ndarray]]:
        """Each label that occurs, by name, with its rows."""
        present = np.flatnonzero(np.bincount(self.codes))
        return ((self.names[code], self.codes == code) for code in sorted(present, key=self.names.__getitem__))

    def take(self, rows: np.ndarray) -> Labels:
        return Labels(self.codes[rows], self.names)


def numbered(*columns: np.ndarray | pl.Series | pa.ChunkedArray) -> np.ndarray:
    """For each row, a number that stands for its values in these columns, counted in order of first appearance.

    Arrow columns are compared as text.
    """
    numbers, _ = _encoded(columns[0])
    for column in columns[1:]:
        codes, distinct = _encoded(column)
        if not numbers.any():  # the rows are all alike so far, as in a table with one language pair
            numbers = codes
        else:
            numbers, _ = _encoded(numbers * len(distinct) + codes)
    return numbers


def _encoded(column: np.ndarray | pl.Series | pa.ChunkedArray) -> tuple[np.ndarray, pa.Array]:
    """Each row's index among the distinct values, and those values. Arrow is faster at this than Polars."""
    if isinstance(column, pa.ChunkedArray):
        values = as_text(column).fill_null("")
    else:
        values = pa.chunked_array([column.to_arrow() if isinstance(column, pl.Series) else column])
    encoded = values.dictionary_encode(null_encoding="encode").combine_chunks()
    return encoded.indices.to_numpy().astype(np.int64), encoded.dictionary


def texts_of(column: pa.ChunkedArray) -> pl.Series:
    """Any column as text. A null becomes the empty text."""
    return pl.Series(as_text(column)).fill_null("")


def with_composed_accents(texts: pl.Series) -> pl.Series:
    """In NFC. That is slow, so only texts with a combining mark or the vowel of a split Korean syllable are changed."""
    rows = texts.str.contains(r"[\p{Mark}\u1161-\u1175]").arg_true()
    if rows.is_empty():
        return texts
    return texts.clone().scatter(rows, [unicodedata.normalize("NFC", text) for text in texts.gather(rows)])


def without_typography(column: pa.ChunkedArray) -> pl.Series:
    """Texts with one form of what editors and exports change: accents, quotation marks, dashes and spaces."""
    texts = texts_of(column).str.replace_all(r"[\p{Quotation_Mark}`\u00b4]", "'").str.normalize("NFKC")
    return texts.str.replace_all(r"\p{Dash}+", "-").str.replace_all(r"[\s\p{Format}]", "")


def label_texts(column: pa.ChunkedArray, name: str, where: Where, blank: str | None = None) -> pl.Series:
    """The column's values without stray spaces. An empty one is refused, unless `blank` gives it a label."""
    texts = texts_of(column).str.strip_chars()
    if name == "doc_id" and texts.str.ends_with(".0").any():  # pandas saves 7 as 7.0 if its column has a gap
        texts = texts.str.replace(r"^(\d+)\.0$", "$1")
    if (row := texts.index_of("")) is None:
        return texts
    if blank is None:
        raise UserError(f"{where(row)} has no {name}. Fill it in, or remove the row.")
    return texts.replace("", blank)


def language_pairs(table: pa.Table, where: Where, naming: Naming = names_in_table) -> Labels:
    """Each row's language pair, such as `en-de`. A table without languages has one pair, named `all`."""
    columns = [name for name in LANGUAGES if name in table.column_names]
    if not columns:
        return Labels(np.zeros(len(table), np.int64), ["all"])
    spellings = numbered(*(table[name] for name in columns))
    first_rows = pl.Series(spellings).arg_unique().to_numpy()
    sides = []
    for name in columns:
        languages = _languages(table[name].take(first_rows), name, lambda index: where(first_rows[index]))
        names = naming(languages)
        sides.append([names[language] for language in languages])
    return Labels.of(pl.Series(["-".join(pair) for pair in zip(*sides, strict=True)])).take(spellings)


def _languages(column: pa.ChunkedArray, name: str, where: Where) -> list[Language]:
    languages = []
    for row, spelling in enumerate(label_texts(column, name, where)):
        if (language := parse_language(spelling)) is None:
            raise UserError(f"{where(row)}: {name} is {spelling[:40]!r}. Write a language code, such as de.")
        languages.append(language)
    return languages
