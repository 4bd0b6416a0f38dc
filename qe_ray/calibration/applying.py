"""Turning a table's scores into the variants of a calibration. All are on the scale of s, and higher is better."""

import numpy as np

from qe_ray.calibration.calibration import Calibration
from qe_ray.calibration.features import features_of
from qe_ray.calibration.fitted_metric import ROWS_FOR_A_SPREAD
from qe_ray.calibration.partition import partition
from qe_ray.calibration.variants import BUCKETED, COMBINED, SCALE, VARIANTS, bucket
from qe_ray.errors import UserError
from qe_ray.tables.loaded import LoadedTable


def missing_variants(calibration: Calibration | None, loaded: LoadedTable | None = None) -> dict[str, str]:
    """The variants that cannot be made, each with what it needs. Pass None for what is not known yet."""
    missing = {}
    if calibration:
        if not calibration.shared:
            missing["shared"] = f"a fitted calibration: {calibration.name} has no shared width"
        # Without a table, a combination for any one language may be enough.
        codes = calibration.targets(loaded) if loaded else (calibration.combinations or calibration.languages)
        if lacking := [code for code in codes if code not in calibration.combinations]:
            lack = f"{calibration.name} has none for {', '.join(lacking)}"
            missing |= dict.fromkeys(COMBINED, f"a combination, which `qe-ray calibrate` fits: {lack}")
    if loaded and loaded.sources is None:
        need = "a doc_id or src_text column, to tell which rows translate one source"
        missing |= dict.fromkeys(("partition", *COMBINED), need)
    return missing


def variants_of(calibration: Calibration, loaded: LoadedTable) -> dict[str, np.ndarray]:
    """Each variant that the calibration and the table allow. `loaded` has passed the calibration's `check`."""
    scores, epsilon, temperature = SCALE * loaded.metrics[0].merit, np.empty(len(loaded)), np.empty(len(loaded))
    for code, rows in calibration.targets(loaded).items():
        width = calibration.languages[code]
        epsilon[rows], temperature[rows] = width.epsilon, width.temperature or width.sigma
        _refuse_zeros(scores[rows], width.epsilon, calibration.name, code)
        if calibration.shared:
            _refuse_zeros(scores[rows], calibration.shared.epsilon, calibration.name, code)
    variants = {"raw": scores} | {mode: bucket(scores, epsilon, mode) for mode in BUCKETED}
    missing = missing_variants(calibration, loaded)
    if calibration.shared:
        variants["shared"] = bucket(scores, calibration.shared.epsilon)
    if "partition" not in missing:
        variants["partition"] = partition(scores, loaded.required_sources, temperature)
    if "combined" not in missing:
        variants["combined"], temperature = _combined(calibration, loaded)
        variants["combined-partition"] = partition(variants["combined"], loaded.required_sources, temperature)
    return {name: variants[name] for name in VARIANTS if name in variants}


def combined_for_decisions(calibration: Calibration, loaded: LoadedTable) -> np.ndarray:
    """Checks the table, and gives the variant `combined` alone. It is NaN for a row that lacks one of the metrics."""
    if need := missing_variants(calibration, loaded).get("combined"):
        raise UserError(f"Choosing by `combined` needs {need}.")
    scored = ~np.isnan([metric.values for metric in loaded.metrics]).any(0)
    values = np.full(len(loaded), np.nan)
    if scored.any():
        complete = calibration.directed(loaded.only(scored))
        calibration.check(complete)
        values[scored] = _combined(calibration, complete)[0]
    return values


def _combined(calibration: Calibration, loaded: LoadedTable) -> tuple[np.ndarray, np.ndarray]:
    """Each row's combined score, and its temperature for `partition`."""
    targets = calibration.targets(loaded)
    features = features_of(loaded, {column for code in targets for column in calibration.combinations[code].columns})
    scores, temperature = SCALE * loaded.metrics[0].merit, np.empty(len(loaded))
    for code, rows in targets.items():
        combination = calibration.combinations[code]
        in_language = {feature: features[feature][rows] for feature in combination.terms}
        scores[rows] = combination.scores(in_language, scores[rows], loaded.required_sources[rows])
        temperature[rows] = combination.temperature
    return scores, temperature


def _refuse_zeros(scores: np.ndarray, epsilon: float, calibration: str, code: str) -> None:
    """A signature vouches for the model, but not for a width that was typed in on another scale."""
    if len(np.unique(scores[:1000])) >= ROWS_FOR_A_SPREAD and not bucket(scores, epsilon).any():
        raise UserError(
            f"{calibration} has ε = {epsilon:g} for {code}, which would round every score to 0. ε is on the scale of "
            "100 × the metric. Correct it, or make a calibration with `qe-ray calibrate`."
        )
