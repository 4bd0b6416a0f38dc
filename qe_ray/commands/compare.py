from collections.abc import Collection, Mapping, Sequence

import numpy as np

from qe_ray.console import say
from qe_ray.decisions.comparison import Comparison, compare_rankings
from qe_ray.decisions.ranking import Ranking, rank_systems
from qe_ray.decisions.system_names import system_called
from qe_ray.errors import UserError
from qe_ray.evaluation.corpus import COUNTS
from qe_ray.formatting import counted
from qe_ray.options import ReadOptions
from qe_ray.report.spans import annotation_columns
from qe_ray.signature import detail_column
from qe_ray.tables.direction import refuse_reversed
from qe_ray.tables.flags import FLAG_COLUMNS, allowed_flags
from qe_ray.tables.inputs import Input, TableLike
from qe_ray.tables.loaded import LoadedTable
from qe_ray.tables.locations import PathLike
from qe_ray.tables.metrics import MetricLike, Names, chosen_metrics, possible_columns
from qe_ray.tables.outputs import output_file

MOST_SYSTEMS = 100


def compare(
    table: TableLike,
    metric: MetricLike | None = None,
    *,
    baseline: str | None = None,
    by: str | None = None,
    lower_is_better: Names = (),
    higher_is_better: Names = (),
    allow: Names = (),
    report: PathLike | None = None,
    bands: Sequence[float] | None = None,
    systems: Sequence[str] | None = None,
    columns: Mapping[str, str] | None = None,
    src_lang: str | None = None,
    tgt_lang: str | None = None,
    encoding: str | None = None,
) -> Comparison:
    """Each system's score and rank cluster, and a paired test for each two systems, by metric and language pair.

    Without `metric`, all the table's signed columns are compared. `baseline` names a system to test the others
    against. `allow` names flags that do not keep a system from being ranked. `bands` are the three thresholds
    between the report's quality bands, and `systems` are the two that it shows side by side.
    """
    if bands is not None and (len(bands) != 3 or not bands[0] < bands[1] < bands[2]):
        raise UserError("--bands takes three rising thresholds, such as 0.5 0.7 0.8.")
    allowed = allowed_flags(allow)
    reading = ReadOptions(encoding=encoding, columns=columns or {}, src_lang=src_lang, tgt_lang=tgt_lang)
    loaded = _read(Input.of(table, reading), metric, by, for_report=report is not None)
    loaded = loaded.directed(lower_is_better, higher_is_better)
    page = None if report is None else output_file(report, loaded.files, ".html")
    refuse_reversed(loaded)

    rankings = _rankings(loaded, by, allowed)
    baselines = {} if baseline is None else _baselines(str(baseline), rankings)
    rivals = _rivals(systems, rankings) if systems else _default_rivals(rankings, baselines)
    comparison = compare_rankings(rankings, baselines)
    if page:
        from qe_ray.report.comparison import write_report

        write_report(page, loaded, rankings, comparison, bands, rivals)
    return comparison


def _read(table_input: Input, metric: MetricLike | None, by: str | None, for_report: bool) -> LoadedTable:
    metrics = chosen_metrics(metric, table_input)
    optional = ["doc_id", "src_text", "score", "flags"]
    # Reading the translations takes a while. They are needed to find flags, or to tell them from blank references.
    if not table_input.has_current_flags or any(signature.reference for signature in table_input.peek()[1].values()):
        optional += FLAG_COLUMNS
    optional += [detail_column(column, COUNTS) for column in possible_columns(metrics)]
    if by:
        optional.append(by)
    if for_report:
        optional += ["tgt_text", *annotation_columns(possible_columns(metrics))]
    return LoadedTable.read(table_input, metrics, ("tgt_system",), tuple(optional), allow_null=True)


def _rankings(loaded: LoadedTable, by: str | None, allow: Collection[str]) -> list[Ranking]:
    rankings: list[Ranking] = []
    for metric in loaded.metrics:
        loaded.report_unscored(metric)
        rankings += rank_systems(loaded, metric, by, allow)
    most = max(len(ranking.systems) for ranking in rankings)
    if most == 1:
        raise UserError(f"{loaded.input.name} has only one system in each language pair. There is nothing to compare.")
    if most > MOST_SYSTEMS:
        raise UserError(
            f"{loaded.input.name} has {counted(most, 'system')} in one language pair, and at most {MOST_SYSTEMS} can "
            "be compared. Check that tgt_system names the systems, or keep fewer of them."
        )
    uneven = [ranking for ranking in rankings if ranking.by is None and np.isnan(ranking.scores).any()]
    if not loaded.has("tgt_lang"):
        for ranking in uneven:
            _refuse_unrelated_systems(loaded, ranking)
    for pair in dict.fromkeys(ranking.pair for ranking in uneven):
        place = loaded.input.name if pair == "all" else pair
        say(
            f"In {place}, some systems lack some sources, so their means do not compare. "
            "They are ranked by their lead over the others on the same sources."
        )
    return rankings


def _refuse_unrelated_systems(loaded: LoadedTable, ranking: Ranking) -> None:
    """Systems that no chain of shared sources links are most likely those of different language pairs."""
    present = (~np.isnan(ranking.scores)).astype(np.float32)
    share_a_source = present.T @ present > 0
    linked = share_a_source[0]
    for _ in ranking.systems:
        linked = share_a_source[linked].any(0)
    if not linked.all():
        raise UserError(
            f"In {loaded.input.name}, {ranking.systems[0]} and {ranking.systems[linked.argmin()]} share no source, "
            "and the table does not give its languages, so it may mix several language pairs. Add the columns "
            "src_lang and tgt_lang, or compare one pair at a time. If it is one pair, give the translations of "
            "a source the same doc_id and src_text."
        )


def _baselines(name: str, rankings: Sequence[Ranking]) -> dict[str, str]:
    """The full name of the baseline in each language pair that has it."""
    names = _names_by_pair(rankings)
    baselines = {pair: system for pair in names if (system := system_called(name, names[pair]))}
    if not baselines:
        raise UserError(f"--baseline {name} is not one of the systems. Choose from: {_listed(names)}.")
    for pair in names:
        if pair not in baselines:
            say(f"{pair} has no system {name}, so none of its scores is tested against a baseline.")
    return baselines


def _rivals(given: Sequence[str], rankings: Sequence[Ranking]) -> dict[str, list[str]]:
    """The full names of the two systems in each language pair that has both."""
    names = _names_by_pair([ranking for ranking in rankings if ranking.metric is rankings[0].metric])
    rivals = {}
    for pair in names:
        systems = [system for name in given if (system := system_called(name, names[pair]))]
        if len(given) == len(set(systems)) == 2:
            rivals[pair] = systems
    if not rivals:
        raise UserError(f"--systems takes two systems of one language pair. Choose from: {_listed(names)}.")
    return rivals


def _default_rivals(rankings: Sequence[Ranking], baselines: Mapping[str, str]) -> dict[str, list[str]]:
    """By the first metric: the best system, and the baseline or else the second best."""
    rivals = {}
    for ranking in rankings:
        if ranking.metric is rankings[0].metric and ranking.by is None and len(ranking.systems) > 1:
            best, *others = ranking.systems
            baseline = baselines.get(ranking.pair)
            rivals[ranking.pair] = [best, baseline if baseline in others else others[0]]
    return rivals


def _names_by_pair(rankings: Sequence[Ranking]) -> dict[str, dict[str, str]]:
    """{language pair: {system: its short name}}"""
    names: dict[str, dict[str, str]] = {}
    for ranking in rankings:
        names.setdefault(ranking.pair, {}).update(zip(ranking.systems, ranking.short_names, strict=True))
    return names


def _listed(names: Mapping[str, Mapping[str, str]]) -> str:
    return ", ".join(sorted({short_name for in_pair in names.values() for short_name in in_pair.values()}))
