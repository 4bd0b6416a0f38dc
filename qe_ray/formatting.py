"""Plain words and plain tables for people."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Sequence

_NUMERIC = re.compile(r"[-+\[\]<\d,. e]*")
_LATEX = {char: "\\" + char for char in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "[": "{[}",
    "]": "{]}",
}


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def percent(share: float | None, signed: bool = False) -> str:
    return "-" if share is None or share != share else f"{100 * share:{'+' * signed}z.1f}"


def is_numeric(cell: str) -> bool:
    return bool(_NUMERIC.fullmatch(cell))


def text_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Columns of numbers are aligned right, all others left."""
    columns = []
    for title, *cells in zip(header, *rows, strict=True):
        width = max(map(len, [title, *cells]))
        align = str.rjust if all(map(is_numeric, cells)) else str.ljust
        columns.append([align(cell, width) for cell in (title, *cells)])
    return "\n".join("  ".join(line).rstrip() for line in zip(*columns, strict=True))


def csv_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(as_spreadsheet_text, row) for row in (header, *rows))
    return text.getvalue().removesuffix("\n")


def latex_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Needs the booktabs package."""
    sides = "".join("r" if all(map(is_numeric, column)) else "l" for column in zip(*rows, strict=True))
    first, *others = (
        " & ".join(cell.translate(str.maketrans(_LATEX)) for cell in row) + r" \\" for row in (header, *rows)
    )
    return "\n".join(
        [rf"\begin{{tabular}}{{{sides}}}", r"\toprule", first, r"\midrule", *others, r"\bottomrule", r"\end{tabular}"]
    )


def as_spreadsheet_text(text: str) -> str:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe leads."""
    formula = text.lstrip().startswith(("=", "+", "-", "@")) and not re.fullmatch(r"[-+][\d.,eE+-]*", text)
    return "'" + text if formula else text
