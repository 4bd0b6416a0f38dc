from __future__ import annotations

from typing import Any

import pyarrow as pa

from qe_ray.calibration.calibration import Calibration
from qe_ray.console import say
from qe_ray.options import ReadOptions
from qe_ray.submission import runs, write_submission
from qe_ray.tables.inputs import Input, TableLike
from qe_ray.tables.loaded import LANGUAGES, LoadedTable
from qe_ray.tables.locations import PathLike
from qe_ray.tables.metrics import DEFAULT_METRIC, MetricLike
from qe_ray.tables.outputs import OutputFolder, output_location


def submit(
    table: TableLike,
    calibration: Calibration | PathLike,
    output: PathLike | None = None,
    *,
    metric: MetricLike = DEFAULT_METRIC,
    primary: str = "round",
    **options: Any,
) -> pa.Table:
    """A column for each submitted run, in the table's order; with `output`, also the submission files."""
    calibration = Calibration.of(calibration)
    loaded = LoadedTable.read(
        Input.of(table, ReadOptions.take_last(options)), metric, LANGUAGES, ("doc_id", "src_text")
    )
    variants = calibration.variants(loaded, loaded.metric)
    if output is not None:
        folder = OutputFolder(output_location(output), "submit", loaded.files + calibration.files)
        with folder.held():
            names = write_submission(folder, variants, loaded.pairs, primary)
        say(f"Wrote {len(names)} submission files to {folder.location}; the primary run is {primary}")
    pairs = pa.array(loaded.pairs.names).take(loaded.pairs.codes)
    return pa.table({"pair": pairs} | {run: variants[name] for run, name in runs(variants, primary).items()})
