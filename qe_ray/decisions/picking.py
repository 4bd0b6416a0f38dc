"""The best candidate of each source."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
import pyarrow.compute as pc

from qe_ray.console import progress
from qe_ray.formatting import counted
from qe_ray.tables.flags import distrusted
from qe_ray.tables.loaded import LoadedTable

Utilities = Callable[[Sequence[tuple[str, Sequence[str]]]], list[np.ndarray]]

_MBR_CANDIDATES = 512  # embedded at once


def best_rows(loaded: LoadedTable, values: np.ndarray) -> np.ndarray:
    """In the order of the sources. A sound candidate beats an empty or copied one; the first wins a draw."""
    sources = loaded.required_sources
    flagged = np.any(list(distrusted(loaded.table).values()), axis=0)
    order = np.lexsort((-values, flagged, sources))  # a missing score sorts last
    return order[np.unique(sources[order], return_index=True)[1]]


def against_best_system(loaded: LoadedTable, picks: np.ndarray) -> list[str]:
    """How humans rate the picks beside the best single system, on the sources where both have a human score."""
    if not (loaded.has("score") and loaded.has("tgt_system") and loaded.table["score"].type == "double"):
        return []
    rated, systems, lines = ~np.isnan(loaded.human), loaded.systems, []
    pick_score = loaded.human[picks][loaded.required_sources]  # of each row's source
    for pair, in_pair in loaded.pairs.masks():
        if (rows := in_pair & rated & ~np.isnan(pick_score)).any():
            lead = loaded.human[rows] - pick_score[rows]
            gaps = {name: lead[own].mean() for name, own in systems.take(rows).masks()}
            best = max(gaps, key=gaps.__getitem__)
            own = rows & (systems.codes == systems.names.index(best))
            _, first, which = np.unique(loaded.required_sources[own], return_index=True, return_inverse=True)
            by_source = np.bincount(which, loaded.human[own]) / np.bincount(which)
            lines.append(
                f"{pair}: mean human score {pick_score[own][first].mean():.2f} for "
                f"{counted(len(first), 'pick')}, {by_source.mean():.2f} for the best single system ({best})"
            )
    return lines


def expected_utilities(loaded: LoadedTable, utilities: Utilities) -> np.ndarray:
    """Minimum Bayes risk: each candidate's mean score with each of its source's others as the reference."""
    sources, texts = (pc.fill_null(loaded.table[name], "").to_pylist() for name in ("src_text", "tgt_text"))
    order = np.argsort(loaded.required_sources, kind="stable")
    groups = np.split(order, np.cumsum(np.bincount(loaded.required_sources))[:-1])
    result, step = np.empty(len(order)), max(1, _MBR_CANDIDATES * len(groups) // len(order))
    with progress(len(order), "candidates") as advance:
        for chunk in (groups[at : at + step] for at in range(0, len(groups), step)):
            counted_texts = [
                np.unique(np.array([texts[row] for row in rows], object), return_inverse=True) for rows in chunk
            ]
            asked = [(sources[rows[0]], list(own)) for rows, (own, _) in zip(chunk, counted_texts, strict=True)]
            for rows, (_, which), matrix in zip(chunk, counted_texts, utilities(asked), strict=True):
                others = matrix @ np.bincount(which) - matrix.diagonal() * (len(rows) > 1)
                result[rows] = others[which] / max(len(rows) - 1, 1)
            advance(sum(map(len, chunk)))
    return result
