"""Columns of labels (languages, ids, systems) as numbers, counted in order of first appearance."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from qe_ray.errors import UserError
from qe_ray.tables.columns import Where, as_text

_LANGUAGE_TAG = re.compile(r"[a-z]{2,20}(_[a-z0-9]{2,8})*")
_SCRIPTS = {"zh_cn": "zh_hans", "zh_sg": "zh_hans", "zh_tw": "zh_hant", "zh_hk": "zh_hant"}


class Labels(NamedTuple):
    codes: np.ndarray
    names: list[str]

    def masks(self) -> Iterable[tuple[str, np.ndarray]]:
        """Each label that occurs, by name, with its rows."""
        present = np.flatnonzero(np.bincount(self.codes))
        return ((self.names[code], self.codes == code) for code in sorted(present, key=self.names.__getitem__))

    def renamed(self, names: list[str]) -> Labels:
        """Labels that get one name become one."""
        numbers: dict[str, int] = {}
        new = np.array([numbers.setdefault(name, len(numbers)) for name in names], np.int32)
        return Labels(new[self.codes], list(numbers))

    def take(self, rows: np.ndarray) -> Labels:
        return Labels(self.codes[rows], self.names)


def _encode(column: pa.ChunkedArray) -> pa.DictionaryArray:
    return pc.fill_null(as_text(column), "").dictionary_encode().combine_chunks()


def text_codes(column: pa.ChunkedArray) -> np.ndarray:
    return np.asarray(_encode(column).indices)


def labels(column: pa.ChunkedArray, name: str, where: Where, blank: str | None = None) -> Labels:
    """A row without a label is refused, unless `blank` names such rows."""
    encoded = _encode(pc.utf8_trim_whitespace(as_text(column)))
    found = Labels(np.asarray(encoded.indices), encoded.dictionary.to_pylist())
    if "" in found.names:
        if blank is None:
            row = int(np.argmax(found.codes == found.names.index("")))
            raise UserError(f"{where(row)} has no {name}. Fill it in, or remove the row.")
        return found.renamed([label or blank for label in found.names])
    return found


def combined(*codes: np.ndarray) -> np.ndarray:
    """One number for each distinct combination."""
    result = np.zeros(len(codes[0]), np.int64)
    for column in codes:
        mixed = result * (int(column.max(initial=0)) + 1) + column
        _, first, inverse = np.unique(mixed, return_index=True, return_inverse=True)
        result = np.argsort(np.argsort(first))[inverse]
    return result


def _tag(code: str) -> str:
    tag = "_".join(code.strip().lower().replace("-", "_").split("_")[:2])
    return _SCRIPTS.get(tag, tag)


def language(code: str) -> str:
    """`zh` for ZH, zh_CN and zh-Hans."""
    return _tag(code).partition("_")[0]


def languages(column: pa.ChunkedArray, name: str, where: Where) -> Labels:
    """Bare language codes. Variants such as pt_BR and pt_PT stay apart only where a table has both."""
    found = labels(column, name, where)
    tags = [_tag(code) for code in found.names]
    for code, tag in enumerate(tags):
        if not _LANGUAGE_TAG.fullmatch(tag):  # it becomes part of a file's name
            row = int(np.argmax(found.codes == code))
            raise UserError(f"{where(row)}: {name} is {found.names[code][:40]!r}. Write a language code, such as de.")
    variants = [language(tag) for tag in set(tags) if "_" in tag]
    return found.renamed([tag if variants.count(language(tag)) > 1 else language(tag) for tag in tags])


def language_pairs(table: pa.Table, where: Where) -> Labels:
    """`en-de`; `all` for a table without languages."""
    sides = [languages(table[name], name, where) for name in ("src_lang", "tgt_lang") if name in table.column_names]
    if not sides:
        return Labels(np.zeros(len(table), np.int32), ["all"])
    if len(sides) == 1:
        return sides[0]
    source, target = sides
    names = [f"{first}-{second}" for first in source.names for second in target.names]
    return Labels(source.codes * len(target.names) + target.codes, names)


def target_language(pair: str) -> str:
    return language(pair.rpartition("-")[2])
