"""The best candidate of each source."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numpy as np
import pyarrow as pa

from qe_ray.console import say
from qe_ray.errors import UserError
from qe_ray.formatting import counted
from qe_ray.tables.flags import barring_flags
from qe_ray.tables.loaded import LoadedTable
from qe_ray.tables.text_flags import FAULTS


def pick(loaded: LoadedTable, groups: np.ndarray, merit: np.ndarray, allow: Collection[str]) -> np.ndarray:
    """The row of the highest merit in each group, in the groups' order. It tells the user how the picks fare.

    A sound candidate beats one that is empty, copied or in the wrong language. The first wins a draw.
    """
    if np.isnan(merit).all():
        raise UserError(f"No row of {loaded.input.name} has a score to pick by. Score it first.")
    leaders = _best_rows(groups, np.zeros(len(loaded), bool), merit)
    # Flags take longer than all else, so a group's other rows are examined only if its leader is faulty.
    has_faulty_leader = _faulty(loaded, np.isin(np.arange(len(loaded)), leaders), allow)[leaders]
    picks = leaders
    if has_faulty_leader.any():
        faulty = _faulty(loaded, has_faulty_leader[groups], allow)
        picks = _best_rows(groups, faulty, merit)
        faults = "empty, a copy or in the wrong language"
        if passed_over := int((picks != leaders).sum()):
            say(f"Passed over the best-scored candidate of {counted(passed_over, 'source')}, since it is {faults}")
        if unsound := int(faulty[picks].sum()):
            say(f"For {counted(unsound, 'source')}, every candidate is {faults}; the best-scored one was kept")
    if unscored := int(np.isnan(merit[picks]).sum()):
        say(f"For {counted(unscored, 'source')}, no candidate without a flag has a score; the first one was kept")
    for line in _against_best_system(loaded, groups, picks):
        say(line)
    return picks


def _best_rows(groups: np.ndarray, faulty: np.ndarray, merit: np.ndarray) -> np.ndarray:
    order = np.lexsort((-merit, faulty, groups))  # a missing score sorts last
    return order[np.unique(groups[order], return_index=True)[1]]


def _faulty(loaded: LoadedTable, examined: np.ndarray, allow: Collection[str]) -> np.ndarray:
    """A mask over all rows, which is false outside the `examined` ones."""
    faulty = np.zeros(len(loaded), bool)
    for flag, rows in barring_flags(loaded.only(examined).flags, allow).items():
        if flag in FAULTS:
            faulty[examined] |= rows
    return faulty


def _against_best_system(loaded: LoadedTable, groups: np.ndarray, picks: np.ndarray) -> list[str]:
    """How people rated the picks beside the best single system, on the sources where both have a human score."""
    if not (loaded.has_human_scores and loaded.has("tgt_system")):
        return []
    picked = loaded.human[picks][groups]
    labels = {"pair": loaded.pairs.codes, "system": loaded.systems.codes, "group": groups}
    rows = pa.table(labels | {"human": loaded.human, "picked": picked}).filter(~np.isnan(loaded.human + picked))
    # Arrow groups these, since importing Polars would add a third to the command's time.
    by_source = rows.group_by(list(labels), use_threads=False).aggregate([("human", "mean"), ("picked", "mean")])
    by_source = by_source.rename_columns({"human_mean": "human", "picked_mean": "picked"})
    by_system = by_source.group_by(["pair", "system"], use_threads=False).aggregate(
        [("human", "mean"), ("picked", "mean"), ("group", "count")]
    )

    def lead_over_picks(system: dict[str, Any]) -> float:
        lead = float(system["human_mean"] - system["picked_mean"])
        return -lead if loaded.human_lower_is_better else lead

    best_systems: dict[str, dict[str, Any]] = {}
    for system in sorted(by_system.to_pylist(), key=lead_over_picks, reverse=True):
        best_systems.setdefault(loaded.pairs.names[system["pair"]], system)
    return [
        f"{pair}: mean human score {best['picked_mean']:.2f} for {counted(best['group_count'], 'pick')}, "
        f"{best['human_mean']:.2f} for the best single system ({loaded.systems.names[best['system']]})"
        for pair, best in sorted(best_systems.items())
    ]
