"""The sections of the evaluation report that describe the first metric's scores, with or without human ones."""

from typing import Any

import numpy as np
import polars as pl

from qe_ray.decisions.comparison import label_of
from qe_ray.decisions.comparison_tables import unranked_notes
from qe_ray.decisions.ranking import Ranking, rank_systems
from qe_ray.report import charts, markup
from qe_ray.report.page import Cell, Section
from qe_ray.report.spans import Annotations
from qe_ray.tables.loaded import LoadedTable
from qe_ray.tables.metrics import Metric
from qe_ray.tables.text_flags import FAULTS

_WORST_ROWS, _RANKED_SYSTEMS = 15, 30


def score_sections(loaded: LoadedTable, with_human: bool) -> list[Section | None]:
    return [_distributions(loaded, with_human), _systems(loaded, with_human), _flags(loaded), _worst(loaded)]


def _distributions(loaded: LoadedTable, with_human: bool) -> Section:
    metric, drawn = loaded.metrics[0], []
    for pair, rows in loaded.pairs.masks():
        drawn.append(charts.histogram(pair, metric.name, metric.values[rows]))
        if with_human and not np.isnan(loaded.human[rows]).all():
            drawn.append(charts.histogram(pair, "human score", loaded.human[rows], human=True))
    return Section("Score distributions", "The number of rows with each score.", charts=drawn)


def _systems(loaded: LoadedTable, with_human: bool) -> Section | None:
    if not loaded.has("tgt_system") or loaded.sources is None:
        return None
    rankings = list(rank_systems(loaded, loaded.metrics[0]))
    metric = label_of(rankings)
    header = ["pair", "rank", "system", "sources", metric.heading]
    by_humans = {}
    if with_human:
        header += ["human score", "human rank"]
        human = Metric("score", loaded.human, lower_is_better=loaded.human_lower_is_better)
        by_humans = {ranking.pair: _ranks(ranking) for ranking in rank_systems(loaded, human, allow=FAULTS)}
    table, notes = [], []
    for ranking in rankings:
        systems = _ranks(ranking)
        for system in list(systems.values())[:_RANKED_SYSTEMS]:
            rank = "-" if system["not_ranked"] else str(system["rank"])
            cells = [ranking.pair, rank, system["short_name"], f"{system['sources']:,}", metric.number(system["mean"])]
            if with_human:
                rated = by_humans.get(ranking.pair, {}).get(system["system"])
                cells += [f"{rated['mean']:.2f}", str(rated["rank"])] if rated else ["-", "-"]
            table.append(cells)
        notes += unranked_notes([system | {"pair": ranking.pair, "by": None} for system in systems.values()])
        if len(systems) > _RANKED_SYSTEMS:
            notes.append(f"These are the best {_RANKED_SYSTEMS} of the {len(systems):,} systems of {ranking.pair}.")
    about = (
        "The order of qe-ray compare, which also says which differences are significant. "
        "Where systems lack some sources, they are ranked by their lead over the others on the same sources."
    )
    return Section("System ranking", about, header, table, notes=notes[:_RANKED_SYSTEMS])


def _ranks(ranking: Ranking) -> dict[str, dict[str, Any]]:
    """Each system's standing, with a `rank` that neighbours with the same score share."""
    shared_rank = pl.col("rank").min().over(pl.col("mean").rle_id())
    standings = ranking.standings.with_row_index("rank", 1).with_columns(shared_rank)
    return {standing["system"]: standing for standing in standings.to_dicts()}


def _flags(loaded: LoadedTable) -> Section:
    table = [[flag, f"{rows.sum():,}"] for flag, rows in loaded.flags.items()]
    if unscored := np.isnan(loaded.metrics[0].values).sum():
        table.append(["unscored", f"{unscored:,}"])
    return Section(
        "Flags", "A flagged row keeps the model's score, which should not be trusted.", ["flag", "rows"], table
    )


def _worst(loaded: LoadedTable) -> Section | None:
    if not (loaded.has("src_text") and loaded.has("tgt_text")):
        return None
    metric, annotations = loaded.metrics[0], Annotations.of(loaded)
    worst = np.argsort(metric.merit, kind="stable")[:_WORST_ROWS]
    worst = worst[~np.isnan(metric.values[worst])]
    columns: dict[str, list[Cell]] = {metric.name: [f"{metric.values[row]:.4f}" for row in worst]}
    if loaded.has("tgt_system"):
        columns["system"] = [loaded.systems.names[code] for code in loaded.systems.codes[worst]]
    columns["source"] = [markup.plain(text) for text in loaded.table["src_text"].take(worst).to_pylist()]
    columns["translation"] = [markup.translation(annotations, row) for row in worst.tolist()]
    about = f"The rows with the worst scores.{markup.legend(annotations)}"
    return Section("Worst segments", about, list(columns), list(zip(*columns.values(), strict=True)))
