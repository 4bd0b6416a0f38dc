"""IWSLT 2026 submission files: one number a line, in the input's order."""

from collections.abc import Iterable, Mapping

import numpy as np
import polars as pl
import pyarrow as pa

from qe_ray.calibration.applying import missing_variants
from qe_ray.calibration.calibration import Calibration
from qe_ray.calibration.variants import VARIANTS
from qe_ray.errors import UserError
from qe_ray.options import choose
from qe_ray.tables.labels import Labels
from qe_ray.tables.loaded import LoadedTable
from qe_ray.tables.output_folder import OutputFolder
from qe_ray.tables.outputs import write_text


def planned_runs(primary: str, calibration: Calibration | None, loaded: LoadedTable | None = None) -> dict[str, str]:
    """The name of each submitted run, and its variant. Without a calibration, all that a fitted one can give."""
    missing = missing_variants(calibration, loaded)
    if choose("variant", primary, VARIANTS) in missing:
        raise UserError(f"--primary {primary} needs {missing[primary]}. Choose another variant.")
    left_out = {*missing, "ceil"}  # the paper submits no `ceil`, and no second copy of its primary run
    if primary == "round":
        left_out.add("round")
    return {"primary": primary} | {f"contrastive-{name}": name for name in VARIANTS if name not in left_out}


def file_names(run_names: Iterable[str], pairs: Labels) -> list[str]:
    return [f"{run}.{part}.txt" for run in run_names for part in ("all", *dict(pairs.masks()))]


def write_submission(folder: OutputFolder, scores: Mapping[str, np.ndarray], pairs: Labels) -> list[str]:
    """`scores` has those of each run, the primary first. Returns the names of the files."""
    names = file_names(scores, pairs)
    folder.begin(names)
    for run in reversed(list(scores)):  # the primary last, so that a folder that has it is whole
        # The shortest digits that read back exactly, so that ties stay ties. Adding 0 turns -0 into 0.
        lines = pl.Series(pa.array(scores[run] + 0.0).cast(pa.string()))
        parts = {pair: lines.filter(rows) for pair, rows in pairs.masks()} | {"all": lines}
        for part, part_lines in parts.items():
            write_text(folder.file(f"{run}.{part}.txt"), part_lines.str.join("\n").item() + "\n")
    return names
