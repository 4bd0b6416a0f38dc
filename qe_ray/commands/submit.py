from collections.abc import Mapping

import pyarrow as pa

from qe_ray.calibration.applying import missing_variants, variants_of
from qe_ray.calibration.calibration import Calibration
from qe_ray.calibration.variants import PRIMARY
from qe_ray.console import say
from qe_ray.options import ReadOptions
from qe_ray.submission import planned_runs, write_submission
from qe_ray.tables.columns import LANGUAGES
from qe_ray.tables.direction import refuse_reversed
from qe_ray.tables.inputs import Input, TableLike
from qe_ray.tables.loaded import LoadedTable
from qe_ray.tables.locations import PathLike
from qe_ray.tables.metrics import MetricLike, Names
from qe_ray.tables.output_folder import OutputFolder
from qe_ray.tables.outputs import output_location


def submit(
    table: TableLike,
    calibration: Calibration | PathLike,
    output: PathLike | None = None,
    *,
    metric: MetricLike | None = None,
    primary: str = PRIMARY,
    combination: bool = True,
    lower_is_better: Names = (),
    higher_is_better: Names = (),
    columns: Mapping[str, str] | None = None,
    src_lang: str | None = None,
    tgt_lang: str | None = None,
    encoding: str | None = None,
) -> pa.Table:
    """A column for each submitted run, in the table's order; with `output`, also the submission files.

    Every run rises with quality: a metric for which lower is better is negated.
    """
    calibration = Calibration.of(calibration)
    if not combination:
        calibration = calibration.without_combination()
    table_input = Input.of(table, ReadOptions(encoding, columns or {}, src_lang, tgt_lang))
    metrics = calibration.chosen_metrics(metric, table_input)
    loaded = LoadedTable.read(table_input, metrics, LANGUAGES, ("score", *calibration.columns))
    loaded = calibration.directed(loaded, lower_is_better, higher_is_better)
    calibration.check(loaded)
    refuse_reversed(loaded)
    runs = planned_runs(primary, calibration, loaded)
    if calibration.combinations and (need := missing_variants(calibration, loaded).get("combined")):
        say(f"Left out the combined variants, which need {need}.")
    variants = variants_of(calibration, loaded)
    scores = {run: variants[variant] for run, variant in runs.items()}
    if output is not None:
        folder = OutputFolder(output_location(output), "submit", loaded.files + calibration.files)
        with folder.held():
            names = write_submission(folder, scores, loaded.pairs)
        say(f"Wrote {len(names)} submission files to {folder.location}; the primary run is {primary}")
    return pa.table({"pair": pa.array(loaded.pairs.names).take(loaded.pairs.codes), **scores})
