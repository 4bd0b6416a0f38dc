"""The best candidate of each source."""

from collections.abc import Collection

import numpy as np
import polars as pl

from qe_ray.console import say
from qe_ray.errors import UserError
from qe_ray.formatting import counted
from qe_ray.tables.flags import faulty_rows
from qe_ray.tables.loaded import LoadedTable


def pick(loaded: LoadedTable, groups: np.ndarray, merit: np.ndarray, allow: Collection[str]) -> np.ndarray:
    """The row of the highest merit in each group, in the groups' order. It tells the user how the picks fare.

    A sound candidate beats one that is empty, copied or in the wrong language. Of equal ones, the first is picked.
    """
    if np.isnan(merit).all():
        raise UserError(f"No row of {loaded.input.name} has a score to pick by. Score it first.")
    rows = pl.DataFrame({"group": groups, "merit": merit}).fill_nan(-np.inf).with_row_index("row")
    picks = _best_rows(rows)
    # Flags take longer than all else, so a group's other rows are examined only if its leader is faulty.
    faulty_leaders = _faulty(loaded, picks, allow)
    if len(faulty_leaders):
        rivals = rows.filter(pl.col("group").is_in(groups[faulty_leaders]))
        sound = _best_rows(rivals.filter(~pl.col("row").is_in(_faulty(loaded, rivals["row"].to_numpy(), allow))))
        picks[groups[sound]] = sound
        faults = "empty, a copy or in the wrong language"
        if len(sound):
            say(f"Passed over the best-scored candidate of {counted(len(sound), 'source')}, since it is {faults}")
        if unsound := len(faulty_leaders) - len(sound):
            say(f"For {counted(unsound, 'source')}, every candidate is {faults}; the best-scored one was kept")
    if unscored := int(np.isnan(merit[picks]).sum()):
        say(f"For {counted(unscored, 'source')}, no candidate without a flag has a score; the first one was kept")
    if loaded.has_human_scores and loaded.has("tgt_system"):
        _say_how_people_rated(loaded, groups, picks)
    return picks


def _best_rows(rows: pl.DataFrame) -> np.ndarray:
    best = pl.col("row").get(pl.col("merit").arg_max())
    return rows.group_by("group").agg(best).sort("group")["row"].to_numpy().astype(np.int64)


def _faulty(loaded: LoadedTable, rows: np.ndarray, allow: Collection[str]) -> np.ndarray:
    """Those of the rows that are empty, a copy or in the wrong language."""
    examined = np.isin(np.arange(len(loaded)), rows)
    return np.flatnonzero(examined)[faulty_rows(loaded.only(examined).flags, allow)]


def _say_how_people_rated(loaded: LoadedTable, groups: np.ndarray, picks: np.ndarray) -> None:
    """The picks beside the best single system of each language pair, on the sources where both have a human score."""
    labels = {"pair": loaded.pairs.codes, "system": loaded.systems.codes, "group": groups}
    rows = pl.DataFrame(labels | {"human": loaded.human, "picked": loaded.human[picks][groups]}).drop_nans()
    means = pl.col("human", "picked").mean()
    by_system = rows.group_by(*labels).agg(means).group_by("pair", "system").agg(means, sources=pl.len())
    lead = (pl.col("human") - pl.col("picked")).round(12)
    best_first = by_system.sort(lead, "system", descending=[not loaded.human_lower_is_better, False])
    best_systems = best_first.unique("pair", keep="first").to_dicts()
    for best in sorted(best_systems, key=lambda system: loaded.pairs.names[system["pair"]]):
        say(
            f"{loaded.pairs.names[best['pair']]}: mean human score {best['picked']:.2f} for "
            f"{counted(best['sources'], 'pick')}, {best['human']:.2f} for the best single system "
            f"({loaded.systems.names[best['system']]})"
        )
