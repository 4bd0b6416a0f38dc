from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pyarrow as pa

from qe_ray.calibration.applying import variants_of
from qe_ray.calibration.calibration import Calibration
from qe_ray.console import say
from qe_ray.errors import UserError
from qe_ray.evaluation.annotations import evaluate_annotations, has_only_annotations
from qe_ray.evaluation.measures import Evaluation, evaluate_metrics, table_notes
from qe_ray.options import ReadOptions
from qe_ray.report.spans import annotation_columns
from qe_ray.tables.columns import fold
from qe_ray.tables.flags import FLAG_COLUMNS
from qe_ray.tables.inputs import Input, TableLike
from qe_ray.tables.loaded import LoadedTable
from qe_ray.tables.locations import PathLike
from qe_ray.tables.metrics import Metric, MetricLike, Names, chosen_metrics, metric_specs, possible_columns
from qe_ray.tables.outputs import output_file
from qe_ray.tables.spans import HUMAN_SPANS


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
    In a table with `human_spans`, word scores and error spans get rows too.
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
    if metric is not None and _names_only_words(metric):
        metric = None  # they are measured in any case
    metrics = fitted.chosen_metrics(metric, table_input) if fitted else chosen_metrics(metric, table_input)
    if metric is None and not (fitted or report) and has_only_annotations(table_input, metrics):
        return _with_word_measures(Evaluation(), table_input, metrics, by)
    loaded = LoadedTable.read(table_input, metrics, ("score",), _optional_columns(metrics, fitted, by, report))
    page = None if report is None else output_file(report, loaded.files + (fitted.files if fitted else []), ".html")
    if fitted and fitted.human_lower_is_better:
        loaded = replace(loaded, human_lower_is_better=True)
    loaded = measured = loaded.directed(lower_is_better, higher_is_better)
    if fitted:
        loaded, measured = _calibrated(loaded, fitted)
    with ThreadPoolExecutor(1) as background:
        if page:  # the report counts the flags, which are slow to find and keep only one core busy
            background.submit(lambda: loaded.flags)
        evaluation = evaluate_metrics(measured.labelled(), by)
    evaluation.notes[:0] = table_notes(loaded)
    for note in evaluation.notes:
        say(note)
    if HUMAN_SPANS in map(fold, table_input.column_names):
        metric_columns = [each.column for each in loaded.metrics if each.column]
        evaluation = _with_word_measures(evaluation, table_input, metric_columns, by)
    if page:
        from qe_ray.report.evaluation import write_report

        write_report(page, loaded, evaluation, fitted)
    return evaluation


def _names_only_words(metric: MetricLike) -> bool:
    return all(isinstance(spec, str) and spec in ("word_scores", "error_spans") for _, spec in metric_specs(metric))


def _optional_columns(
    metrics: MetricLike, calibration: Calibration | None, by: str | None, report: PathLike | None
) -> tuple[str, ...]:
    columns = ["doc_id", "src_text", "tgt_system"]
    if by:
        columns.append(by)
    if calibration:
        columns += calibration.columns
    if report:
        columns += [*FLAG_COLUMNS, *annotation_columns(possible_columns(metrics))]
    return tuple(columns)


def _with_word_measures(evaluation: Evaluation, table_input: Input, metrics: list[str], by: str | None) -> Evaluation:
    word_rows, notes = evaluate_annotations(table_input, metrics, by)
    if not evaluation.rows and not word_rows:
        raise UserError(f"{table_input.name} has nothing to measure. {' '.join(notes)}")
    for note in notes:
        say(note)
    return Evaluation(evaluation.rows, evaluation.notes + notes, word_rows)


def _calibrated(loaded: LoadedTable, calibration: Calibration) -> tuple[LoadedTable, LoadedTable]:
    """Two forms of the table: with its metrics in the fitted directions, and with their variants as its metrics."""
    if len(calibration.metrics) == 1 and len(loaded.metrics) > 1:  # each metric gets variants of its own
        parts = {f"{metric.name}:": replace(loaded, metrics=[metric]) for metric in loaded.metrics}
    else:
        parts = {"": loaded}
    directed: list[Metric] = []
    variants: dict[str, np.ndarray] = {}
    for prefix, part in parts.items():
        part = calibration.directed(part)
        calibration.check(part, strict=False)
        directed += part.metrics
        variants |= {prefix + name: values for name, values in variants_of(calibration, part).items()}
    return replace(loaded, metrics=directed), loaded.with_metrics(variants)
