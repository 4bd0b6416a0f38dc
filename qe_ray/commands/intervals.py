from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa

from qe_ray.calibration.calibration import Calibration
from qe_ray.calibration.conformal import IntervalModel
from qe_ray.calibration.variants import LEVEL
from qe_ray.errors import UserError
from qe_ray.options import ReadOptions
from qe_ray.tables.columns import LANGUAGES, TEXT, as_text, with_columns, with_results
from qe_ray.tables.direction import refuse_reversed
from qe_ray.tables.inputs import Input, TableLike
from qe_ray.tables.labels import Labels, language_pairs
from qe_ray.tables.loaded import LoadedTable
from qe_ray.tables.locations import PathLike
from qe_ray.tables.metrics import MetricLike, Names
from qe_ray.tables.writers import deliver, table_target


def intervals(
    table: TableLike,
    calibration: Calibration | PathLike,
    output: PathLike | None = None,
    *,
    level: float = LEVEL,
    metric: MetricLike | None = None,
    lower_is_better: Names = (),
    higher_is_better: Names = (),
    columns: Mapping[str, str] | None = None,
    src_lang: str | None = None,
    tgt_lang: str | None = None,
    encoding: str | None = None,
) -> pa.Table:
    """The table with `human_low` and `human_high`, which hold the human score in `level` of the rows."""
    if not 0 < level < 1:
        raise UserError(f"--level is {level:g}. It must be a share between 0 and 1, such as 0.9.")
    calibration = Calibration.of(calibration).without_combination()
    table_input = Input.of(table, ReadOptions(encoding, columns or {}, src_lang, tgt_lang))
    metrics = calibration.chosen_metrics(metric, table_input)
    loaded = LoadedTable.read(table_input, metrics, everything=True, allow_null=True)
    target = table_target(output, loaded.files + calibration.files)
    if target and target.suffix == ".txt":
        raise UserError(f"{target} would hold the translations alone, without their intervals. Write a table instead.")
    paired = _with_languages(calibration.directed(loaded, lower_is_better, higher_is_better), calibration)
    pairs = dict(_pairs_as_fitted(paired, calibration).masks())
    if missing := sorted(pairs.keys() - calibration.intervals.keys()):
        raise UserError(
            f"{calibration.name} has no intervals for {', '.join(missing)} (it has: "
            f"{', '.join(calibration.intervals) or 'none'}). Run `qe-ray calibrate` on human scores in that "
            "language pair, or name the table's languages with --src-lang and --tgt-lang."
        )
    # Unlike `check`, this refuses a signed column too: intervals hold only for the metric that they were fitted to.
    calibration.metrics[0].refuse_other_column(paired.metric, table_input, calibration.name)
    calibration.check(paired.with_scores())
    refuse_reversed(paired)
    # A calibration that stores no direction was fitted to the scores as they stand.
    scores = paired.metric.merit if calibration.metrics[0].lower_is_better else paired.metric.values
    low, high = np.empty(len(loaded)), np.empty(len(loaded))
    for pair, rows in pairs.items():
        low[rows], high[rows] = IntervalModel.from_json(calibration.intervals[pair]).at_level(scores[rows], level, pair)
    bounds = {"human_low": pa.array(low, mask=np.isnan(scores)), "human_high": pa.array(high, mask=np.isnan(scores))}
    return deliver(with_results(loaded.table, bounds), table_input.signatures, target)


def _with_languages(loaded: LoadedTable, calibration: Calibration) -> LoadedTable:
    """A table without languages, as from plain text files, is taken to be in the calibration's only pair."""
    if any(map(loaded.has, LANGUAGES)):
        return loaded
    if len(calibration.intervals) != 1:
        raise UserError(
            f"{loaded.input.name} states no languages, and {calibration.name} has intervals for: "
            f"{', '.join(calibration.intervals) or 'none'}. Name the pair with --src-lang and --tgt-lang."
        )
    src_lang, _, tgt_lang = next(iter(calibration.intervals)).partition("-")
    languages = {"src_lang": pa.repeat(src_lang, len(loaded)), "tgt_lang": pa.repeat(tgt_lang, len(loaded))}
    return replace(loaded, table=with_columns(loaded.table, languages))


def _pairs_as_fitted(loaded: LoadedTable, calibration: Calibration) -> Labels:
    """Each row's language pair, under the name that the calibration has for it.

    A table with zh-TW alone calls it `zh`, which is the other variety in a calibration that has both. So the
    calibration's pairs are added as further rows while the names are chosen.
    """
    if not all(map(loaded.has, LANGUAGES)) or not any("_" in pair for pair in calibration.intervals):
        return loaded.pairs
    fitted = pa.table(
        {
            "src_lang": pa.array([pair.partition("-")[0] for pair in calibration.intervals], TEXT),
            "tgt_lang": pa.array([pair.rpartition("-")[2] for pair in calibration.intervals], TEXT),
        }
    )
    given = pa.table({column: as_text(loaded.table[column]) for column in LANGUAGES})
    return language_pairs(pa.concat_tables([given, fitted]), loaded.where).take(np.arange(len(loaded)))
