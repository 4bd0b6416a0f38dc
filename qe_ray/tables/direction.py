"""Catches a metric that is read the wrong way round, such as a count of errors taken for a quality score."""

import math

import polars as pl

from qe_ray.console import say
from qe_ray.errors import UserError
from qe_ray.tables.loaded import LoadedTable
from qe_ray.tables.metrics import Metric
from qe_ray.tables.numbers import average_ranks

_CLEAR_CORRELATION = -0.1
_CLEAR_Z = -3.3  # a metric of pure noise falls below this about once in 2,000 tables
_FEWEST_COMPARISONS = 4


def refuse_reversed(loaded: LoadedTable) -> None:
    """Refuses a metric that runs clearly against the human scores, unless the user has stated its direction."""
    for metric in loaded.metrics:
        if not runs_against_humans(loaded, metric):
            continue
        finding = f"{metric.name} runs against the human scores of {loaded.input.name}"
        if metric.direction_stated:
            say(f"Note: {finding}, in the direction that you gave.")
            continue
        raise UserError(
            f"{finding}: it prefers the translations that people rated worse. {direction_advice(loaded, metric)} "
            f"If this is meant, confirm it with {_option(metric.lower_is_better)} {metric.name}."
        )


def direction_advice(loaded: LoadedTable, metric: Metric) -> str:
    """One sentence that names the options which would turn the metric or the human scores round."""
    for_metric = f"If a {'higher' if metric.lower_is_better else 'lower'} {metric.name} is better"
    for_humans = f"if a {'higher' if loaded.human_lower_is_better else 'lower'} human score is better"
    return (
        f"{for_metric}, pass {_option(not metric.lower_is_better)} {metric.name}; "
        f"{for_humans}, pass {_option(not loaded.human_lower_is_better)} score."
    )


def runs_against_humans(loaded: LoadedTable, metric: Metric) -> bool:
    """Whether the rank correlation is negative, and too strong to be weakness or chance.

    Translations of one source are compared with each other. Where most sources have only one, so are
    the rows of a language pair.
    """
    if not loaded.has_human_scores:
        return False
    sources = loaded.pairs.codes if loaded.sources is None else loaded.sources
    columns = {"human": loaded.human_merit, "metric": metric.merit, "pair": loaded.pairs.codes, "source": sources}
    rows = pl.DataFrame(columns).drop_nans()
    # The degrees of freedom that are left once each group's mean is taken out.
    group, comparisons = "source", len(rows) - rows["source"].n_unique()
    if comparisons < max(_FEWEST_COMPARISONS, len(rows) / 4):
        group, comparisons = "pair", len(rows) - rows["pair"].n_unique()
    if comparisons < _FEWEST_COMPARISONS:
        return False
    ranks = rows.with_columns(pl.Series(name, average_ranks(rows[name].to_numpy())) for name in ("human", "metric"))
    judges = pl.col("human", "metric")
    centred_ranks = ranks.select(judges - judges.mean().over(group))
    correlation = centred_ranks.select(pl.corr("human", "metric")).item()  # NaN if either side is constant
    return bool(correlation < min(_CLEAR_CORRELATION, math.tanh(_CLEAR_Z / math.sqrt(comparisons - 2))))  # Fisher's z


def _option(lower_is_better: bool) -> str:
    return "--lower-is-better" if lower_is_better else "--higher-is-better"
