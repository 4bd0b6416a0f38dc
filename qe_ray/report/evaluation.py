"""report.html: the paper's tables on the user's own data, and what the scores look like."""

from __future__ import annotations

import numpy as np

from qe_ray.calibration.calibration import Calibration
from qe_ray.calibration.variants import SCALE, bucket
from qe_ray.evaluation.measures import AVERAGE, Evaluation
from qe_ray.evaluation.spa import complete_groups, soft_pairwise_accuracies
from qe_ray.evaluation.tau import HumanRanks, ratio
from qe_ray.formatting import percent
from qe_ray.options import Grid, ReadOptions
from qe_ray.report import charts
from qe_ray.report.page import Section, facts, write_page
from qe_ray.report.scores import score_sections
from qe_ray.summaries import evaluation_table, gains_table
from qe_ray.tables.inputs import Input
from qe_ray.tables.loaded import LoadedTable
from qe_ray.tables.locations import Location
from qe_ray.tables.metrics import DEFAULT_METRIC

_TITLE = "qe-ray report"
_TABLED_KS = (0, 0.05, 0.1, 0.15, 0.2)
_TAU_MEASURES = ("tau_b", "tau_b_all", "coverage")
_ABLATED = {"raw": "no calibration", "round": "round, ε for each language", "shared": "round, one ε for all"}


def write_report(
    target: Location, loaded: LoadedTable, evaluation: Evaluation, calibration: Calibration | None
) -> None:
    """The sections after the first describe the first metric."""
    labelled = loaded.labelled(quiet=True)
    measured = Section(
        "Variants against raw scores" if calibration else "Agreement with human scores",
        "All × 100. tau_b is the official measure and drops groups whose predictions all tie; tau_b_all counts "
        "them as 0, and coverage is the share that tau_b counts. The gain and its p-value are in tau_b_all, "
        "against the first line." + " Pass --calibration to see every variant." * (calibration is None),
        *evaluation_table(evaluation.rows),
    )
    sections = [
        measured,
        _training(calibration),
        _ablation(evaluation),
        *_widths(labelled, calibration),
        _spread(labelled),
    ]
    write_page(target, _TITLE, facts(loaded) + evaluation.notes, sections + score_sections(loaded, with_human=True))


def write_unlabelled_report(target: Location, scores: str, calibration: Calibration) -> None:
    loaded = LoadedTable.read(Input.of(scores, ReadOptions()), DEFAULT_METRIC, everything=True)
    write_page(target, _TITLE, facts(loaded), [_training(calibration), *score_sections(loaded, with_human=False)])


def _training(calibration: Calibration | None) -> Section | None:
    fitted = {code: width for code, width in calibration.languages.items() if width.training} if calibration else {}
    if not calibration or not fitted:
        return None
    curves = [
        charts.width_curve(
            code, np.array(width.training["curve"]["k"]) * width.sigma, width.training["curve"], width.epsilon
        )
        for code, width in fitted.items()
    ]
    about = "The ε sweep, and each variant's gain over raw scores (× 100), cross-validated by source."
    return Section("Calibration on the training data", about, *gains_table(calibration), curves)


def _ablation(evaluation: Evaluation) -> Section | None:
    nested = evaluation.nested()
    if not {"raw", "round", "floor"} <= nested.keys():
        return None
    rows = [
        [_ABLATED.get(name, name), *(percent(cells[AVERAGE][measure]) for measure in (*_TAU_MEASURES, "spa"))]
        for name, cells in nested.items()
    ]
    return Section(
        "Ablation",
        "What each choice contributes, averaged over language pairs.",
        ["variant", *_TAU_MEASURES, "spa"],
        rows,
    )


def _widths(loaded: LoadedTable, calibration: Calibration | None) -> list[Section | None]:
    table, curves, ks = [], [], np.array(Grid().ks)
    for pair, rows in loaded.pairs.masks():
        scores, human = SCALE * loaded.metrics[0].values[rows], loaded.human[rows]
        width = calibration and calibration.languages[loaded.targets.names[loaded.targets.codes[rows][0]]]
        sigma = width.sigma if width else scores.std()
        swept = HumanRanks(loaded.groups[rows], human).sweep(scores, ks * sigma)
        curve = {measure: getattr(swept, measure)() for measure in _TAU_MEASURES}
        curves.append(charts.width_curve(pair, ks * sigma, curve, width.epsilon if width else None))
        complete = complete_groups(loaded.groups[rows], loaded.systems.take(rows)) if loaded.has("tgt_system") else None
        bucketed = [bucket(scores, k * sigma) for k in _TABLED_KS]
        spas = [None] * len(bucketed) if complete is None else soft_pairwise_accuracies(complete, human, bucketed)
        for k, spa in zip(_TABLED_KS, spas, strict=True):
            measures = [curve[measure][ks.searchsorted(k)] for measure in _TAU_MEASURES]
            table.append([pair, f"{k:.2f}", f"{k * sigma:.3f}", *map(percent, [*measures, spa])])
    about = f"Rounding to ε = kσ on these rows, with the σ of {'the training data' if calibration else 'these rows'}."
    return [Section("τ_b and SPA across k", about, ["pair", "k", "ε", *_TAU_MEASURES, "spa"], table, curves)]


def _spread(loaded: LoadedTable) -> Section:
    table = []
    for pair, rows in loaded.pairs.masks():
        groups = np.unique(loaded.groups[rows], return_inverse=True)[1]
        sizes, cells = np.bincount(groups), []
        for values in (SCALE * loaded.metrics[0].values[rows], loaded.human[rows]):
            centred = values - (np.bincount(groups, values) / sizes)[groups]
            within = np.sqrt(np.bincount(groups, centred**2) / sizes)[sizes > 1]
            tied = 1 - ratio(HumanRanks(groups, values).untied_pairs.sum(), (sizes * (sizes - 1) // 2).sum())
            cells += [f"{values.std():.2f}", f"{np.median(within):.2f}" if len(within) else "-", percent(float(tied))]
        table.append([pair, f"{len(sizes):,}", *cells])
    header = [
        "pair",
        "groups",
        *(f"{who} {what}" for who in ("metric", "human") for what in ("σ", "σ in a group", "ties (%)")),
    ]
    about = "The overall σ (metric × 100), the median σ in a group, and the share of a group's pairs that tie."
    return Section("Spread within groups", about, header, table)
