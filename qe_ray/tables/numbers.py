"""Numbers: scores, however they were written down, and ids that must not be rounded."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from qe_ray.errors import UserError
from qe_ray.tables.columns import Where, as_text

_NO_VALUE = r"(?i)^(|-|na|#?n/a|nan|null|none|<na>)$"
_NUMBER = r"^[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?$"
_MAYBE_THOUSANDS = r"^[-+]?[1-9]\d{0,2},\d{3}$"


def to_numbers(column: pa.ChunkedArray, name: str, where: Where, decimal_comma: bool = False) -> pa.ChunkedArray:
    """As float64, with nulls for missing values. `decimal_comma` says that the file's format implies one."""

    def refuse_any(mask: pa.ChunkedArray, problem: str) -> None:
        if pc.any(mask).as_py():
            row = pc.indices_nonzero(mask)[0].as_py()
            raise UserError(f"{where(row)}: {name} is {str(column[row])[:60]!r}, {problem}")

    if not (pa.types.is_floating(column.type) or pa.types.is_integer(column.type)):
        text = pc.replace_substring(pc.utf8_trim_whitespace(as_text(column)), "−", "-")
        text = pc.if_else(pc.match_substring_regex(text, _NO_VALUE), None, text)
        refuse_any(pc.invert(pc.match_substring_regex(text, _NUMBER)), "which is not a number. Correct it.")
        commas = pc.match_substring(text, ",")
        if pc.any(commas).as_py():
            if pc.any(pc.match_substring(text, ".")).as_py():
                refuse_any(commas, "but other rows have a decimal point. Write them all one way.")
            if not decimal_comma and pc.all(pc.match_substring_regex(text.filter(commas), _MAYBE_THOUSANDS)).as_py():
                refuse_any(commas, "where the comma may mark decimals or thousands. Use a decimal point.")
            text = pc.replace_substring(text, ",", ".")
        numbers = text.cast(pa.float64())
    else:
        numbers = column.cast(pa.float64(), safe=False)
    refuse_any(pc.is_inf(numbers), "which is not finite. Correct it.")
    return pc.if_else(pc.is_nan(numbers), None, numbers) if pc.any(pc.is_nan(numbers)).as_py() else numbers


def average_ranks(values: np.ndarray) -> np.ndarray:
    """From 1 for the lowest value. Equal values share the mean of their ranks."""
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.asarray((np.cumsum(counts) - (counts - 1) / 2)[places])


class ExactIntegers:
    """Keeps large whole numbers, such as hashed ids, exact when a column's type differs between batches.

    The common type of int64 and float rounds them, and that of uint64 and int64 wraps them. Where either would
    happen, the later batch gets the column as text, which makes text the common type.
    """

    def __init__(self) -> None:
        self._traits: dict[str, set[str]] = {}

    def kept(self, name: str, column: pa.ChunkedArray) -> pa.ChunkedArray:
        if not (pa.types.is_integer(column.type) or pa.types.is_floating(column.type)):
            return column
        traits = self._traits.setdefault(name, set())
        if pa.types.is_floating(column.type):
            traits.add("float")
        else:
            traits.add("signed" if pa.types.is_signed_integer(column.type) else "unsigned")
            lowest, highest = (bound or 0 for bound in pc.min_max(column).as_py().values())
            if max(-lowest, highest) > 2**53:
                traits.add("beyond float")
            if highest >= 2**63:
                traits.add("beyond signed")
        if {"float", "beyond float"} <= traits or {"signed", "beyond signed"} <= traits:
            return as_text(column)
        return column
