"""A look at the start of an input, for choices that must be made before it is read."""

from __future__ import annotations

import copy
from collections.abc import Iterable

from qe_ray.signature import Signatures
from qe_ray.tables.columns import Wanted
from qe_ray.tables.inputs import Input


def preview(table_input: Input, columns: Iterable[str]) -> tuple[list[str], Signatures]:
    """Those of `columns` that the first rows have, and all their signatures. The input is left as it was."""
    unread = copy.copy(table_input)
    return next(unread.batches(Wanted(optional=tuple(columns)))).column_names, unread.signatures
