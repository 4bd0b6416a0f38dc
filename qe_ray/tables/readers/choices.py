"""Files that hold several references, or several kinds of human score, of which --column picks one."""

from collections.abc import Collection

from qe_ray.errors import UserError
from qe_ray.tables.columns import fold
from qe_ray.tables.renaming import Renamer


def offered_columns(
    ours: str, offered: Collection[str], renamer: Renamer, where: str, has_rivals: bool = False
) -> dict[str, str | None]:
    """The columns to make, each with the name of the reference or score that fills it, or None for nulls.

    The only one on offer becomes `ours`. Several keep their own names, as does one that `has_rivals` elsewhere.
    """
    chosen = renamer.mapping.get(ours)
    if chosen is None and len(offered) == 1 and not has_rivals:
        return dict.fromkeys([ours], next(iter(offered)))
    columns: dict[str, str | None] = {name: name for name in offered}
    if chosen is None or fold(chosen) in map(fold, offered):
        return columns
    # A row without a human score is left out and counted, but one without a reference would be scored.
    if ours == "ref_text" and ours in renamer.wanted.required:
        raise UserError(
            f"{where} has no reference {chosen}. It has: {', '.join(offered) or 'none'}. Choose one that all rows have."
        )
    return columns | {chosen: None}
