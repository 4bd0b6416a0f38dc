"""Minimum Bayes risk: the candidate that agrees best with its source's other candidates."""

from collections.abc import Callable, Sequence

import numpy as np
import pyarrow.compute as pc

from qe_ray.console import progress
from qe_ray.tables.loaded import LoadedTable

# For each source and its candidates, a matrix: the score of each candidate with each one as the reference.
Utilities = Callable[[Sequence[tuple[str, Sequence[str]]]], list[np.ndarray]]

_CANDIDATES_AT_ONCE = 512


def expected_utilities(loaded: LoadedTable, groups: np.ndarray, utilities: Utilities) -> np.ndarray:
    """Each candidate's mean score with each of the other candidates of its group as the reference."""
    sources, translations = (pc.fill_null(loaded.table[name], "").to_numpy() for name in ("src_text", "tgt_text"))
    rows_of_groups = np.split(np.argsort(groups, kind="stable"), np.cumsum(np.bincount(groups))[:-1])
    groups_at_once = max(1, _CANDIDATES_AT_ONCE * len(rows_of_groups) // len(groups))
    expected = np.empty(len(groups))
    with progress(len(groups), "candidates") as advance:
        for start in range(0, len(rows_of_groups), groups_at_once):
            chunk = rows_of_groups[start : start + groups_at_once]
            distinct = [np.unique(translations[rows], return_inverse=True) for rows in chunk]
            matrices = utilities(
                [(sources[rows[0]], list(texts)) for rows, (texts, _) in zip(chunk, distinct, strict=True)]
            )
            for rows, (_, text_of_row), matrix in zip(chunk, distinct, matrices, strict=True):
                expected[rows] = _mean_against_others(matrix, np.bincount(text_of_row))[text_of_row]
            advance(sum(map(len, chunk)))
    return expected


def _mean_against_others(matrix: np.ndarray, occurrences: np.ndarray) -> np.ndarray:
    """A candidate that occurs twice counts twice. One that is alone is its own reference."""
    others = occurrences.sum() - 1
    if others == 0:
        return matrix.diagonal()
    return np.asarray((matrix @ occurrences - matrix.diagonal()) / others)
