from __future__ import annotations

from typing import Any

import pyarrow as pa

from qe_ray.calibration.calibration import Calibration
from qe_ray.console import say
from qe_ray.evaluation.measures import Evaluation, evaluate_metrics
from qe_ray.options import ReadOptions
from qe_ray.tables.inputs import Input, TableLike
from qe_ray.tables.loaded import LABELLED, LoadedTable
from qe_ray.tables.locations import PathLike
from qe_ray.tables.metrics import DEFAULT_METRIC, MetricLike
from qe_ray.tables.outputs import output_file

REPORTED_COLUMNS = ("tgt_text", "flags", "error_spans")


def evaluate(table: TableLike, metric: MetricLike = DEFAULT_METRIC, **options: Any) -> pa.Table:
    """A row of measures for each metric and language pair, then for their average.

    `by` names a column to slice by, `calibration` shows every variant, and `report` names an HTML file
    to write. Other keywords are those of `ReadOptions`.
    """
    return pa.Table.from_pylist(evaluation_of(table, metric, **options).rows)


def evaluation_of(
    table: TableLike,
    metric: MetricLike = DEFAULT_METRIC,
    *,
    by: str | None = None,
    calibration: Calibration | PathLike | None = None,
    report: PathLike | None = None,
    **options: Any,
) -> Evaluation:
    fitted = None if calibration is None else Calibration.of(calibration)
    optional = ("tgt_system", "src_text", *([by] if by else ()), *(REPORTED_COLUMNS if report else ()))
    loaded = LoadedTable.read(Input.of(table, ReadOptions.take_last(options)), metric, LABELLED, optional)
    page = None if report is None else output_file(report, loaded.files + (fitted.files if fitted else []), ".html")
    judged = loaded
    if fitted:
        judged = loaded.with_metrics(
            {
                f"{own.name}:{name}" if len(loaded.metrics) > 1 else name: values
                for own in loaded.metrics
                for name, values in fitted.variants(loaded, own).items()
            }
        )
    evaluation = evaluate_metrics(judged.labelled(), by)
    for note in evaluation.notes:
        say(note)
    if page:
        from qe_ray.report.evaluation import write_report

        write_report(page, loaded, evaluation, fitted)
    return evaluation
