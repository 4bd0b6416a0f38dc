from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from qe_ray.calibration.calibration import Calibration
from qe_ray.calibration.fitting import fit
from qe_ray.options import Grid, ReadOptions
from qe_ray.tables.inputs import Input, TableLike
from qe_ray.tables.loaded import LABELLED, LoadedTable
from qe_ray.tables.locations import PathLike
from qe_ray.tables.metrics import DEFAULT_METRIC, MetricLike
from qe_ray.tables.outputs import output_file


def calibrate(
    table: TableLike,
    output: PathLike | None = None,
    *,
    metric: MetricLike = DEFAULT_METRIC,
    languages: Sequence[str] | None = None,
    **options: Any,
) -> Calibration:
    """Fits ties and intervals to the table's human scores. Other keywords: `Grid` and `ReadOptions`."""
    grid = Grid.take(options)
    loaded = LoadedTable.read(Input.of(table, ReadOptions.take_last(options)), metric, LABELLED, ("src_text",))
    target = None if output is None else output_file(output, loaded.files, ".json")
    calibration = fit(loaded.labelled(), [languages] if isinstance(languages, str) else languages, grid)
    if target:
        calibration.save(target)
    return calibration
