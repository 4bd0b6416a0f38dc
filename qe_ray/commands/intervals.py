from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa

from qe_ray.calibration.calibration import Calibration
from qe_ray.calibration.conformal import IntervalModel
from qe_ray.errors import UserError
from qe_ray.options import ReadOptions
from qe_ray.tables.columns import fold, with_columns
from qe_ray.tables.inputs import Input, TableLike
from qe_ray.tables.loaded import LANGUAGES, LoadedTable
from qe_ray.tables.locations import PathLike
from qe_ray.tables.metrics import DEFAULT_METRIC, MetricLike
from qe_ray.tables.writers import deliver, table_target


def intervals(
    table: TableLike,
    calibration: Calibration | PathLike,
    output: PathLike | None = None,
    *,
    level: float = 0.9,
    metric: MetricLike = DEFAULT_METRIC,
    **options: Any,
) -> pa.Table:
    """The table with `human_low` and `human_high`, which hold the human score in `level` of the rows."""
    if not 0 < level < 1:
        raise UserError(f"--level is a share between 0 and 1, such as 0.9; not {level:g}.")
    calibration, table_input = Calibration.of(calibration), Input.of(table, ReadOptions.take_last(options))
    loaded = LoadedTable.read(table_input, metric, everything=True, allow_null=True)
    target = table_target(output, loaded.files + calibration.files)
    if target and target.suffix == ".txt":
        raise UserError(f"{target} would hold the translations alone, without their intervals. Write a table instead.")
    if (fitted := calibration.column) and fold(fitted) in {*map(fold, table_input.found)} - {fold(loaded.metric.name)}:
        raise UserError(
            f"{calibration.name} was fitted to the column {fitted}, and its intervals do not hold for "
            f"{loaded.metric.name}. Pass -m {fitted}, or calibrate on {loaded.metric.name}."
        )
    if not any(map(loaded.has, LANGUAGES)):  # as from plain text files
        if len(calibration.intervals) != 1:
            raise UserError(
                f"{table_input.name} states no languages, and {calibration.name} has intervals for: "
                f"{', '.join(calibration.intervals) or 'none'}. Name the pair with --src-lang and --tgt-lang."
            )
        codes = next(iter(calibration.intervals)).split("-")
        labelled = with_columns(
            loaded.table, {name: pa.repeat(code, len(loaded)) for name, code in zip(LANGUAGES, codes, strict=True)}
        )
        checked = LoadedTable(table_input, labelled, loaded.metrics, loaded.rows)
    else:
        checked = loaded
    pairs = dict(checked.pairs.masks())
    if missing := sorted(pairs.keys() - calibration.intervals.keys()):
        raise UserError(
            f"{calibration.name} has no intervals for {', '.join(missing)} (it has: "
            f"{', '.join(calibration.intervals) or 'none'}). Run `qe-ray calibrate` on human scores in that "
            "language pair, or name the table's languages with --src-lang and --tgt-lang."
        )
    unscored, known = np.isnan(loaded.metric.values), checked.with_scores()
    calibration.check(known, known.metric)
    low, high = np.empty(len(loaded)), np.empty(len(loaded))
    for pair, rows in pairs.items():
        model = IntervalModel(**calibration.intervals[pair])
        low[rows], high[rows] = model.at_level(loaded.metric.values[rows], level, pair)
    bounds = {"human_low": pa.array(low, mask=unscored), "human_high": pa.array(high, mask=unscored)}
    return deliver(with_columns(loaded.table, bounds), table_input.signatures, target)
