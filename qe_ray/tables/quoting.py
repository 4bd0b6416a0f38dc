"""How a text is protected in a cell of TSV or CSV. Each rule stands beside its inverse, so that text reads back."""

import re

from qe_ray.formatting import as_spreadsheet_text

# pandas and spreadsheets put a TSV field in quotes if it holds one, and double those inside.
_QUOTED_FIELD = re.compile(r'"[^"]*+(?:""[^"]*+)++"')
# In a message such as `'-' is not allowed`, the apostrophe is the writer's own and no guard.
_QUOTED_SYMBOL = re.compile(r"[=+\-@]+\w*' \w")


def from_tsv_field(field: str) -> str:
    """`"Yes"` and `"Stop, she said.` stay as they are: only doubled quotes show that a program added some."""
    return field[1:-1].replace('""', '"') if _QUOTED_FIELD.fullmatch(field) else field


def to_tsv_field(text: str) -> str:
    """The text unchanged, unless it would itself be taken for a quoted field."""
    return '"' + text.replace('"', '""') + '"' if _QUOTED_FIELD.fullmatch(text) else text


def to_csv_cell(text: str) -> str:
    """One more apostrophe before a text that a spreadsheet would run as a formula, or that looks so guarded."""
    apostrophes, rest = _leading_apostrophes(text)
    if not _is_formula(rest):
        return text
    if _QUOTED_SYMBOL.match(rest) and apostrophes < 2:
        return text if apostrophes else "''" + text
    return "'" + text


def from_csv_cell(cell: str) -> str:
    apostrophes, rest = _leading_apostrophes(cell)
    if not apostrophes or not _is_formula(rest):
        return cell
    if _QUOTED_SYMBOL.match(rest) and apostrophes < 3:
        return cell if apostrophes == 1 else rest
    return cell[1:]


def _leading_apostrophes(text: str) -> tuple[int, str]:
    rest = text.lstrip("'")
    return len(text) - len(rest), rest


def _is_formula(text: str) -> bool:
    return as_spreadsheet_text(text) != text
