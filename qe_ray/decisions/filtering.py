"""Which rows of a corpus to keep."""

from __future__ import annotations

import numpy as np

from qe_ray.tables.labels import Labels


def rows_to_keep(
    values: np.ndarray, flags: dict[str, np.ndarray], pairs: Labels, min_score: float | None, top: float | None
) -> tuple[np.ndarray, dict[str, int]]:
    """A mask, and how many rows each reason dropped. `top` is a share of all the rows of a language pair."""
    keep, dropped = np.ones(len(values), bool), {}

    def drop(reason: str, rows: np.ndarray) -> None:
        dropped[reason] = int((keep & rows).sum())
        keep[rows] = False

    for reason, rows in (flags | {"unscored": np.isnan(values)}).items():
        drop(reason, rows)
    if top is None:
        assert min_score is not None
        drop("low score", values < min_score)
        return keep, dropped
    low = np.zeros(len(values), bool)
    for _, in_pair in pairs.masks():
        sound = np.flatnonzero(in_pair & keep)
        low[sound[np.argsort(-values[sound], kind="stable")[int(top * in_pair.sum() + 0.5) :]]] = True
    drop("low score", low)
    return keep, dropped
