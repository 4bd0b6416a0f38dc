from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from qe_ray.decisions.comparison import Comparison, compare_systems
from qe_ray.errors import UserError
from qe_ray.options import QUALITY_BANDS, ReadOptions
from qe_ray.tables.inputs import Input, TableLike
from qe_ray.tables.loaded import LoadedTable
from qe_ray.tables.locations import PathLike
from qe_ray.tables.metrics import DEFAULT_METRIC, MetricLike
from qe_ray.tables.outputs import output_file


def compare(
    table: TableLike,
    metric: MetricLike = DEFAULT_METRIC,
    *,
    by: str | None = None,
    report: PathLike | None = None,
    bands: Sequence[float] = QUALITY_BANDS,
    systems: Sequence[str] | None = None,
    **options: Any,
) -> Comparison:
    """System means, rank clusters and a paired test for each two systems, in each language pair.

    `bands` are the three thresholds between the report's quality bands, and `systems` the two that it
    shows side by side. Other keywords are those of `ReadOptions`.
    """
    if len(bands) != 3 or not bands[0] < bands[1] < bands[2]:
        raise UserError("--bands takes three rising thresholds, such as 0.5 0.7 0.8.")
    optional = ("doc_id", "src_text", *([by] if by else ()), *(["tgt_text"] if report else ()))
    table_input = Input.of(table, ReadOptions.take_last(options))
    loaded = LoadedTable.read(table_input, metric, ("tgt_system",), optional, allow_null=True).with_scores()
    if systems and len(set(systems) & set(loaded.systems.names)) != 2:
        raise UserError(f"--systems takes two of these: {', '.join(loaded.systems.names)}.")
    page = None if report is None else output_file(report, loaded.files, ".html")
    comparison = compare_systems(loaded, by)
    if page:
        from qe_ray.report.comparison import write_report

        write_report(page, loaded, comparison, bands, systems)
    return comparison
