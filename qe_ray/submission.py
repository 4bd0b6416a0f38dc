"""IWSLT 2026 submission files: one number a line, in the input's order."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import numpy as np
import pyarrow as pa

from qe_ray.errors import UserError
from qe_ray.options import VARIANTS, choose
from qe_ray.tables.labels import Labels
from qe_ray.tables.outputs import OutputFolder, write_text

_CONTRASTIVE = ("raw", "shared", "floor", "partition")
_NEEDS = {
    "shared": "a fitted calibration: the paper gives no shared width",
    "partition": "a doc_id or src_text column, to tell which rows translate one source",
}


def runs(available: Iterable[str], primary: str) -> dict[str, str]:
    """The name of each submitted run, and its variant."""
    available = set(available)
    if choose("variant", primary, VARIANTS) not in available:
        raise UserError(f"--primary {primary} needs {_NEEDS[primary]}. Choose another variant.")
    contrastive = [*_CONTRASTIVE, *["round"] * (primary != "round")]
    return {"primary": primary} | {f"contrastive-{name}": name for name in contrastive if name in available}


def file_names(run_names: Iterable[str], pairs: Labels) -> list[str]:
    return [f"{run}.{part}.txt" for run in run_names for part in ("all", *dict(pairs.masks()))]


def write_submission(
    folder: OutputFolder, variants: Mapping[str, np.ndarray], pairs: Labels, primary: str
) -> list[str]:
    chosen = runs(variants, primary)
    names = file_names(chosen, pairs)
    folder.begin(names)
    for run in reversed(chosen):  # the primary last, so that a folder that has it is whole
        # The shortest digits that read back exactly, so that ties stay ties. Adding 0 turns -0 into 0.
        lines = pa.array(variants[chosen[run]] + 0.0).cast(pa.string())
        for part, rows in (*pairs.masks(), ("all", None)):
            own = lines if rows is None else lines.filter(rows)
            write_text(folder.location / f"{run}.{part}.txt", "\n".join(own.to_pylist()) + "\n")
    return names
