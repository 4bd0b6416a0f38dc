"""Plain words and plain tables for people."""

import csv
import io
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

Rows = Sequence[Mapping[str, Any]]
Table = tuple[list[str], list[list[str]]]  # the header, and the rows

_NUMERIC = re.compile(r"[-+\[\]()<*\d,. e]*")
_LATEX = {char: "\\" + char for char in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "|": r"\textbar{}",
}


def counted(number: int, noun: str) -> str:
    if number == 1:
        return f"1 {noun}"
    return f"{number:,} {noun}s"


def percent(share: float | None, signed: bool = False) -> str:
    if share is None or math.isnan(share):
        return "-"
    return format(100 * share, "+z.1f" if signed else "z.1f")


def p_value(value: float | None) -> str:
    if value is None:
        return "-"
    return "<0.001" if value < 0.001 else f"{value:.3f}"


def placed(rows: Rows, header: list[str], table: list[list[str]]) -> Table:
    """Puts each row's language pair in front of its cells, and its value of `--by` if any row has one."""
    if all(row["by"] is None for row in rows):
        titles, places = ["pair"], [[row["pair"]] for row in rows]
    else:
        titles, places = ["pair", "slice"], [[row["pair"], row["by"] or "(all)"] for row in rows]
    return titles + header, [place + cells for place, cells in zip(places, table, strict=True)]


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


class Latex(str):
    """A table cell that is LaTeX already, and so is not escaped."""


def latex_text(text: str) -> str:
    """Text that LaTeX prints as it is."""
    return text if isinstance(text, Latex) else " ".join(text.split()).translate(str.maketrans(_LATEX))


def latex_table(header: Sequence[str], rows: Sequence[Sequence[str]], alignment: str | None = None) -> str:
    """Needs the booktabs package. Without an `alignment` such as "lrr", columns of numbers are aligned right."""
    alignment = alignment or "".join("r" if all(map(is_numeric, column)) else "l" for column in zip(*rows, strict=True))
    head, *body = (" & ".join(map(latex_text, row)) + r" \\" for row in (header, *rows))
    return "\n".join(
        [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", head, r"\midrule", *body, r"\bottomrule", r"\end{tabular}"]
    )


def as_spreadsheet_text(text: str) -> str:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe leads."""
    formula = text.lstrip().startswith(("=", "+", "-", "@")) and not re.fullmatch(r"[-+][\d.,eE+-]*", text)
    return "'" + text if formula else text
