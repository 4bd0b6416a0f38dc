from collections.abc import Mapping

from qe_ray.calibration.calibration import Calibration
from qe_ray.calibration.fitting import fit
from qe_ray.calibration.variants import Grid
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
    combination: bool = True,
    system_mean: bool = True,
    columns: Mapping[str, str] | None = None,
    src_lang: str | None = None,
    tgt_lang: str | None = None,
    encoding: str | None = None,
) -> Calibration:
    """Fits ties and intervals for the first metric, and a combination of all the metrics, to the human scores.

    `combination=False` saves the time of fitting one. `system_mean=False` keeps `tgt_system` out of it.
    """
    grid, optional = Grid(k_max, k_step), ["src_text"]
    if combination:
        optional += ["tgt_text", "tgt_system"] if system_mean else ["tgt_text"]
    table_input = Input.of(table, ReadOptions(encoding, columns or {}, src_lang, tgt_lang))
    loaded = LoadedTable.read(table_input, chosen_metrics(metric, table_input), LABELLED, tuple(optional))
    target = None if output is None else output_file(output, loaded.files, ".json")
    labelled = loaded.directed(lower_is_better, higher_is_better).labelled()
    refuse_reversed(labelled)
    if note := whole_document_note(labelled):
        say(note)
    calibration = fit(labelled, as_names(languages), grid, combination)
    if target:
        calibration.save(target)
    return calibration
