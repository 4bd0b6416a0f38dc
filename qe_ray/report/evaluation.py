"""report.html: the paper's tables on the user's own data, and what the scores look like."""

import numpy as np
import polars as pl

from qe_ray.calibration.calibration import Calibration
from qe_ray.calibration.variants import SCALE, Grid, bucket
from qe_ray.evaluation.measures import AVERAGE, Evaluation, groups_of
from qe_ray.evaluation.spa import system_measures
from qe_ray.evaluation.tau import TAU_MEASURES, HumanRanks
from qe_ray.formatting import percent
from qe_ray.options import ReadOptions
from qe_ray.report import charts
from qe_ray.report.page import Section, facts, write_page
from qe_ray.report.scores import score_sections
from qe_ray.summaries import WEIGHTS_NOTE, evaluation_tables, gains_table, weights_table
from qe_ray.tables.inputs import Input
from qe_ray.tables.loaded import LoadedTable
from qe_ray.tables.locations import Location
from qe_ray.tables.metrics import chosen_metrics

_TITLE = "qe-ray report"
_TABLED_KS = (0, 0.05, 0.1, 0.15, 0.2)
_ABLATED = {"raw": "no calibration", "round": "round, ε for each language", "shared": "round, one ε for all"}
_EXPLANATIONS = {
    "tau_b": "A group is the rows of one doc_id. tau_b, the official measure, drops groups whose scores all tie.",
    "tau_b_all": "tau_b_all counts those as 0, and coverage is the share of groups that tau_b counts.",
    "gain": "The gain and its p-value are in tau_b_all, against the first line.",
    "spa": "spa is high where the metric and the humans order two systems alike and are equally sure of it.",
    "system_acc": "system_acc is the share of pairs of systems that they order alike.",
    "acc_eq": "acc_eq is the share of a group's pairs of rows that they order, or tie, alike.",
    "pearson": "These compare all rows of a language pair with each other, whatever their sources.",
    "auc": "auc and recall_at_k say how well word scores find the words that the humans marked.",
    "char_f1": "char_f1 is the overlap of the model's error spans with theirs, in characters.",
}


def write_report(
    target: Location, loaded: LoadedTable, evaluation: Evaluation, calibration: Calibration | None
) -> None:
    """The tables of measures cover every metric. The other sections describe the first."""
    labelled = loaded.labelled(quiet=True)
    measures = _measures(evaluation)
    sections = [*measures[:1], _training(calibration), _weights(calibration), *measures[1:]]
    if any(row["tau_b_all"] is not None for row in evaluation.rows):  # the humans order some group
        sections += [_ablation(evaluation), _widths(labelled, calibration), _spread(labelled)]
    subtitles = facts(loaded) + evaluation.notes
    if len(loaded.metrics) > 1:
        subtitles.append(f"The charts, the ranking and the segments are those of {loaded.metrics[0].name}.")
    write_page(target, _TITLE, subtitles, sections + score_sections(loaded, with_human=True))


def write_unlabelled_report(target: Location, scores: str, calibration: Calibration) -> None:
    """For a job without a dev split: the calibration, and the scores of the file `scores`."""
    table_input = Input.of(scores, ReadOptions())
    loaded = LoadedTable.read(table_input, chosen_metrics(None, table_input), everything=True, allow_null=True)
    sections = [_training(calibration), _weights(calibration), *score_sections(loaded, with_human=False)]
    write_page(target, _TITLE, facts(loaded), sections)


def _measures(evaluation: Evaluation) -> list[Section]:
    sections = []
    for title, header, rows in evaluation_tables(evaluation):
        sentences = [_EXPLANATIONS[measure] for measure in header if measure in _EXPLANATIONS]
        sections.append(Section(title, " ".join([*sentences, "The measures are × 100."]), header, rows))
    return sections


def _training(calibration: Calibration | None) -> Section | None:
    if calibration is None:
        return None
    curves = [
        charts.width_curve(code, np.array(curve["k"]) * width.sigma, curve, width.epsilon)
        for code, width in calibration.languages.items()
        if (curve := width.training.get("curve"))
    ]
    if not curves:
        return None
    about = (
        "Each variant's gain over raw scores (× 100), cross-validated by source. "
        "The charts show the search for each language's bucket width ε*."
    )
    return Section("Calibration on the training data", about, *gains_table(calibration), curves)


def _weights(calibration: Calibration | None) -> Section | None:
    if calibration is None or not calibration.combinations:
        return None
    return Section("Feature weights", WEIGHTS_NOTE, *weights_table(calibration))


def _ablation(evaluation: Evaluation) -> Section | None:
    averages = {row["metric"]: row for row in evaluation.rows if (row["pair"], row["by"]) == (AVERAGE, None)}
    if not {"raw", "round", "floor"} <= averages.keys():
        return None
    measures = [*TAU_MEASURES, "spa"]
    rows = [
        [_ABLATED.get(variant, variant), *(percent(average[measure]) for measure in measures)]
        for variant, average in averages.items()
    ]
    about = "What each choice contributes, averaged over the language pairs. The measures are × 100."
    return Section("Ablation", about, ["variant", *measures], rows)


def _widths(loaded: LoadedTable, calibration: Calibration | None) -> Section:
    table, curves, ks = [], [], np.array(Grid().ks)
    targets = calibration.targets(loaded) if calibration else {}
    all_groups, all_scores = groups_of(loaded), SCALE * loaded.metrics[0].merit
    for pair, rows in loaded.pairs.masks():
        groups, scores, human = all_groups[rows], all_scores[rows], loaded.human_merit[rows]
        sigma, chosen_epsilon = scores.std(), None
        if calibration:
            width = next(calibration.languages[code] for code, in_language in targets.items() if in_language[rows][0])
            sigma, chosen_epsilon = width.sigma, width.epsilon
        curve = HumanRanks(groups, human).sweep(scores, ks * sigma).means()
        curves.append(charts.width_curve(pair, ks * sigma, curve, chosen_epsilon))
        systems = loaded.systems.take(rows) if loaded.has("tgt_system") else None
        bucketed = [bucket(scores, k * sigma) for k in _TABLED_KS]
        for k, of_systems in zip(_TABLED_KS, system_measures(groups, systems, human, bucketed), strict=True):
            measures = [curve[measure][ks.searchsorted(k)] for measure in TAU_MEASURES]
            table.append([pair, f"{k:.2f}", f"{k * sigma:.3f}", *map(percent, [*measures, of_systems["spa"]])])
    origin = "the training data" if calibration else "these rows"
    about = f"The measures of these rows after rounding to buckets of width ε = kσ, with the σ of {origin}."
    return Section("τ_b and SPA across k", about, ["pair", "k", "ε", *TAU_MEASURES, "spa"], table, curves)


def _spread(loaded: LoadedTable) -> Section:
    table, groups = [], groups_of(loaded)
    for pair, rows in loaded.pairs.masks():
        cells = [pair, f"{len(np.unique(groups[rows])):,}"]
        for scores in (SCALE * loaded.metrics[0].values, loaded.human):
            cells += _spread_cells(pl.DataFrame({"group": groups[rows], "score": scores[rows]}))
        table.append(cells)
    figures = [f"{judge} {figure}" for judge in ("metric", "human") for figure in ("σ", "σ in a group", "ties (%)")]
    about = (
        "For the metric × 100 and for the human scores: the standard deviation σ over all rows, "
        "the median σ within a group, and the share of a group's pairs of rows that tie."
    )
    return Section("Spread within groups", about, ["pair", "groups", *figures], table)


def _spread_cells(rows: pl.DataFrame) -> list[str]:
    overall = f"{rows['score'].to_numpy().std():.2f}"
    groups = rows.group_by("group").agg(pl.len(), sigma=pl.col("score").std(ddof=0)).filter(pl.col("len") > 1)
    if groups.is_empty():
        return [overall, "-", "-"]
    pairs = (pl.col("len").cast(pl.Float64) * (pl.col("len") - 1) / 2).sum()
    tied = rows.group_by("group", "score").len().select(pairs).item() / groups.select(pairs).item()
    return [overall, f"{np.median(groups['sigma']):.2f}", percent(tied)]
