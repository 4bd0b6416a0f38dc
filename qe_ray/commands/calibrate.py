from __future__ import annotations

from collections.abc import Mapping

from qe_ray.calibration.calibration import Calibration
from qe_ray.calibration.fitting import fit
from qe_ray.calibration.variants import COMBINATION_COLUMNS, Grid
from qe_ray.console import say
from qe_ray.evaluation.measures import whole_document_note
from qe_ray.options import ReadOptions
from qe_ray.tables.direction import refuse_reversed
from qe_ray.tables.inputs import Input, TableLike
from qe_ray.tables.loaded import LABELLED, LoadedTable
from qe_ray.tables.locations import PathLike
from qe_ray.tables.metrics import MetricLike, Names, as_names, chosen_metrics
from qe_ray.tables.outputs import output_file


def calibrate(
    table: TableLike,
    output: PathLike | None = None,
    *,
    metric: MetricLike | None = None,
    languages: Names | None = None,
    lower_is_better: Names = (),
    higher_is_better: Names = (),
    k_max: float = Grid.k_max,
    k_step: float = Grid.k_step,
    system_mean: bool = True,
    ignore_columns: Names = (),
    columns: Mapping[str, str] | None = None,
    src_lang: str | None = None,
    tgt_lang: str | None = None,
    encoding: str | None = None,
) -> Calibration:
    """Fits ties and intervals for the first metric, and a combination of all the metrics, to the human scores.

    `ignore_columns` keeps `tgt_text` or `tgt_system` out of the combination, for when later tables will lack them.
    """
    grid, ignored = Grid(k_max, k_step), as_names(ignore_columns)
    if not system_mean:
        ignored.append("tgt_system")
    table_input = Input.of(table, ReadOptions(encoding, columns or {}, src_lang, tgt_lang))
    optional = tuple(column for column in COMBINATION_COLUMNS if column not in ignored)
    loaded = LoadedTable.read(table_input, chosen_metrics(metric, table_input), LABELLED, optional)
    target = None if output is None else output_file(output, loaded.files, ".json")
    labelled = loaded.directed(lower_is_better, higher_is_better).labelled()
    refuse_reversed(labelled)
    if note := whole_document_note(labelled):
        say(note)
    calibration = fit(labelled, as_names(languages), grid, labelled.table.column_names)
    if target:
        calibration.save(target)
    return calibration
