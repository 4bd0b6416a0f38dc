"""Texts cut into runs that the page marks: error spans, word scores, and the words that a rival lacks."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from itertools import groupby
from typing import Any, NamedTuple

import polars as pl

from qe_ray.report.spans import OTHER_SEVERITY, SEVERITIES, Annotations
from qe_ray.words import WORD

_SHOWN_CHARACTERS = 1500
_MILDEST_FIRST = (OTHER_SEVERITY, *reversed(SEVERITIES))


class Run(NamedTuple):
    """Adjacent characters that are all marked alike."""

    text: str
    severity: str | None = None
    category: str | None = None
    differs: bool = False
    shade: float = 0  # from 0 for the translation's most trusted word to 1 for its least trusted

    @property
    def error(self) -> str:
        return f"{self.severity}: {self.category}" if self.category else str(self.severity)


@dataclass(frozen=True)
class MarkedText:
    """A table cell of running text."""

    runs: list[Run]
    unplaced_errors: list[Run] = field(default_factory=list)  # those without offsets, such as omissions


def plain(text: str | None) -> MarkedText:
    return MarkedText([Run(_shown(text))])


def translation(annotations: Annotations, row: int, rival_row: int | None = None) -> MarkedText:
    """The tgt_text of a row. Beside a rival's row, the words that differ are marked too."""
    texts = annotations.table["tgt_text"]
    text = _shown(texts[row].as_py())
    marks: list[dict[str, Any]] = [{} for _ in text]

    def mark(start: int, end: int, **how: Any) -> None:
        for character_marks in marks[max(start, 0) : end]:
            character_marks.update(how)

    unplaced = []
    errors = annotations.errors.filter(pl.col("row") == row).to_dicts()
    for error in sorted(errors, key=lambda error: _MILDEST_FIRST.index(error["severity"])):
        start, end = error["start"], error["end"]
        if start is not None and end is not None and 0 <= start < min(end, len(text)):
            mark(start, end, severity=error["severity"], category=error["category"])
        else:
            unplaced.append(Run(_shown(error["text"]), error["severity"], error["category"]))
    weight = pl.col("weight")
    shade = ((weight - weight.min()) / (weight.max() - weight.min())).fill_nan(0).round(2)
    for start, end, word_shade in annotations.words.filter(pl.col("row") == row).select("start", "end", shade).rows():
        mark(start, max(end, 0), shade=word_shade)
    if rival_row is not None:
        for start, end in _differing(text, _shown(texts[rival_row].as_py())):
            mark(start, end, differs=True)
    runs = groupby(zip(text, marks, strict=True), key=lambda marked_character: marked_character[1])
    return MarkedText([Run("".join(character for character, _ in run), **how) for how, run in runs], unplaced)


def legend(annotations: Annotations) -> str:
    """The sentences that explain the marks, each with a leading space."""
    sentences = ""
    if annotations.error_column:
        sentences += (
            f" The errors in {annotations.error_column} are highlighted: minor in yellow, major in orange "
            "and critical in red."
        )
    if len(annotations.words):
        sentences += " The darker a word's purple shade, the more likely it is an error, within its translation."
    return sentences


def _shown(text: str | None) -> str:
    if text and len(text) > _SHOWN_CHARACTERS:
        return text[:_SHOWN_CHARACTERS] + "…"
    return text or ""


def _differing(text: str, rival_text: str) -> Iterator[tuple[int, int]]:
    """The start and end of each run of words that the rival's text does not have in that place."""
    words, rival_words = _words(text), _words(rival_text)
    matcher = SequenceMatcher(None, [word[0] for word in words], [word[0] for word in rival_words], autojunk=False)
    for change, first, stop, _, _ in matcher.get_opcodes():
        if change in ("replace", "delete"):
            yield words[first].start(), words[stop - 1].end()


def _words(text: str) -> list[re.Match[str]]:
    """Punctuation becomes a space, so that a word does not differ by its comma."""
    characters = (" " if unicodedata.category(character).startswith("P") else character for character in text)
    return list(WORD.finditer("".join(characters)))
