from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import pyarrow as pa

from qe_ray.calibration.calibration import Calibration
from qe_ray.console import say
from qe_ray.evaluation.measures import Evaluation, evaluate_metrics, table_notes
from qe_ray.options import ReadOptions
from qe_ray.tables.flags import FLAG_COLUMNS
from qe_ray.tables.inputs import Input, TableLike
from qe_ray.tables.loaded import LoadedTable
from qe_ray.tables.locations import PathLike
from qe_ray.tables.metrics import MetricLike, Names, chosen_metrics, possible_columns
from qe_ray.tables.outputs import output_file


def evaluate(
    table: TableLike,
    metric: MetricLike | None = None,
    *,
    by: str | None = None,
    calibration: Calibration | PathLike | None = None,
    combination: bool = True,
    report: PathLike | None = None,
    lower_is_better: Names = (),
    higher_is_better: Names = (),
    columns: Mapping[str, str] | None = None,
    src_lang: str | None = None,
    tgt_lang: str | None = None,
    encoding: str | None = None,
) -> pa.Table:
    """A row of measures for each metric and language pair, then for their average.

    `by` names a column to slice by, `calibration` shows every variant, and `report` names an HTML file to write.
    """
    evaluation = evaluation_of(
        table,
        metric,
        by=by,
        calibration=calibration,
        combination=combination,
        report=report,
        lower_is_better=lower_is_better,
        higher_is_better=higher_is_better,
        reading=ReadOptions(encoding, columns or {}, src_lang, tgt_lang),
    )
    return evaluation.table()


def evaluation_of(
    table: TableLike,
    metric: MetricLike | None = None,
    *,
    by: str | None = None,
    calibration: Calibration | PathLike | None = None,
    combination: bool = True,
    report: PathLike | None = None,
    lower_is_better: Names = (),
    higher_is_better: Names = (),
    reading: ReadOptions | None = None,
) -> Evaluation:
    """What `evaluate` measures, with its notes, before it is laid out as a table."""
    fitted = None if calibration is None else Calibration.of(calibration)
    if fitted and not combination:
        fitted = fitted.without_combination()
    table_input = Input.of(table, reading or ReadOptions())
    optional = ["doc_id", "src_text", "tgt_system"]
    if by:
        optional.append(by)
    if fitted:
        optional += fitted.columns
    metrics = fitted.chosen_metrics(metric, table_input) if fitted else chosen_metrics(metric, table_input)
    if report:
        from qe_ray.report.spans import annotation_columns

        optional += [*FLAG_COLUMNS, *annotation_columns(possible_columns(metrics))]
    loaded = LoadedTable.read(table_input, metrics, ("score",), tuple(optional))
    page = None if report is None else output_file(report, loaded.files + (fitted.files if fitted else []), ".html")
    loaded = judged = loaded.directed(lower_is_better, higher_is_better)
    if fitted:
        loaded, judged = _calibrated(loaded, fitted)
    evaluation = evaluate_metrics(judged.labelled(), by)
    evaluation.notes[:0] = table_notes(loaded)
    for note in evaluation.notes:
        say(note)
    if page:
        from qe_ray.report.evaluation import write_report

        write_report(page, loaded, evaluation, fitted)
    return evaluation


def _calibrated(loaded: LoadedTable, calibration: Calibration) -> tuple[LoadedTable, LoadedTable]:
    """The table with its metrics in the fitted directions, and with their variants in their place."""
    from qe_ray.calibration.applying import variants_of

    if len(calibration.metrics) == 1 and len(loaded.metrics) > 1:  # each metric gets variants of its own
        parts = {f"{metric.name}:": replace(loaded, metrics=[metric]) for metric in loaded.metrics}
    else:
        parts = {"": loaded}
    directed, variants = [], {}
    for prefix, part in parts.items():
        part = calibration.directed(part)
        calibration.check(part, strict=False)
        directed += part.metrics
        variants |= {prefix + name: values for name, values in variants_of(calibration, part).items()}
    return replace(loaded, metrics=directed), loaded.with_metrics(variants)
