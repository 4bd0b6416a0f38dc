from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from qe_ray.calibration.applying import combined_for_decisions
from qe_ray.calibration.calibration import Calibration
from qe_ray.decisions.candidates import candidate_groups
from qe_ray.decisions.picking import pick
from qe_ray.options import ReadOptions
from qe_ray.tables.direction import refuse_reversed
from qe_ray.tables.flags import allowed_flags
from qe_ray.tables.inputs import Input, TableLike
from qe_ray.tables.loaded import LoadedTable
from qe_ray.tables.locations import PathLike
from qe_ray.tables.metrics import MetricLike, Names, chosen_metric
from qe_ray.tables.writers import OutputLike, deliver, table_target


def rerank(
    table: TableLike,
    output: OutputLike | None = None,
    *,
    metric: MetricLike | None = None,
    calibration: Calibration | PathLike | None = None,
    allow: Names = (),
    lower_is_better: Names = (),
    higher_is_better: Names = (),
    columns: Mapping[str, str] | None = None,
    src_lang: str | None = None,
    tgt_lang: str | None = None,
    encoding: str | None = None,
) -> pa.Table:
    """The best row of each source, in the order of the sources.

    A candidate that is empty, a copy or in the wrong language never beats a sound one, unless `allow`
    names that flag. With `calibration`, the rows are ranked by the combination that it holds.
    """
    allowed = allowed_flags(allow)
    table_input = Input.of(table, ReadOptions(encoding, columns or {}, src_lang, tgt_lang))
    fitted = None if calibration is None else Calibration.of(calibration)
    metrics = fitted.chosen_metrics(metric, table_input) if fitted else chosen_metric(metric, table_input)
    loaded = LoadedTable.read(table_input, metrics, everything=True, allow_null=True)
    target = table_target(output, loaded.files + (fitted.files if fitted else []))
    if fitted:
        loaded = fitted.directed(loaded, lower_is_better, higher_is_better)
        merit = combined_for_decisions(fitted, loaded)
    else:
        loaded = loaded.directed(lower_is_better, higher_is_better)
        merit = loaded.metric.merit
    refuse_reversed(loaded)
    picks = pick(loaded, candidate_groups(loaded), merit, allowed)
    # A `take` from the whole table would first copy all of it into one piece.
    picked = loaded.only(np.isin(loaded.rows, picks)).table.take(picks.argsort().argsort())
    return deliver(picked, table_input.signatures, target)
