"""What a combination knows about each row. No feature needs human scores, so any table has them."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import polars as pl

from qe_ray.calibration.agreement import agreement
from qe_ray.calibration.variants import SCALE
from qe_ray.tables.labels import numbered, texts_of, with_composed_accents
from qe_ray.tables.loaded import LoadedTable

# Each kind of feature, with the columns that it reads.
METRIC_KINDS = {"score": (), "rank": (), "quantile": (), "system mean": ("tgt_system",)}
TEXT_KINDS = {
    "agreement": ("tgt_text",),
    "length": ("tgt_text",),
    "unusual length": ("tgt_text",),
    "system agreement": ("tgt_text", "tgt_system"),
}

_AGREEMENT_FLOOR = 0.05  # keeps the logarithm finite for a translation that shares nothing
_MOST_LOG_LENGTH = np.log(2)  # past half or twice the median, a weight fitted on usual lengths says nothing more
_SOURCES_FOR_HALF_TRUST = 10  # the mean of a system that translated this many sources is halved


class Feature(NamedTuple):
    """A kind of feature, and the position of the metric that it is taken from, if any."""

    kind: str
    metric: int | None = None

    @property
    def columns(self) -> tuple[str, ...]:
        return (METRIC_KINDS | TEXT_KINDS)[self.kind]

    @property
    def describes_system(self) -> bool:
        return "tgt_system" in self.columns


Features = dict[Feature, np.ndarray]


def features_of(loaded: LoadedTable, columns: Collection[str]) -> Features:
    """Each feature that these columns allow, centred so that its mean over each source is 0."""
    sources, features = loaded.required_sources, {}
    for position, metric in enumerate(loaded.metrics):
        quantiles = _quantiles(metric.merit, loaded.pairs.codes)
        features[Feature("score", position)] = SCALE * metric.merit
        features[Feature("rank", position)] = _quantiles(metric.merit, sources)
        features[Feature("quantile", position)] = quantiles
        if "tgt_system" in columns:
            features[Feature("system mean", position)] = _system_leads(quantiles, loaded)
    if "tgt_text" in columns:
        translations = with_composed_accents(texts_of(loaded.table["tgt_text"]))
        agreements = np.log(agreement(translations, sources) + _AGREEMENT_FLOOR)
        characters = translations.str.strip_chars().str.len_chars().to_numpy()
        lengths = _relative_lengths(characters, sources)
        features[Feature("agreement")] = agreements
        features[Feature("length")] = lengths
        features[Feature("unusual length")] = np.abs(lengths)
        if "tgt_system" in columns:
            features[Feature("system agreement")] = _system_leads(agreements, loaded)
        # Equal translations of a source are equally good, whichever systems made them. Missing ones may differ.
        rows = pl.DataFrame({"source": sources, "text": translations}).with_row_index("row")
        first_alike = rows.select(pl.col("row").min().over("source", "text")).to_series().to_numpy()
        wordings = np.where(characters > 0, first_alike, np.arange(len(loaded)))
        features = {feature: group_means(values, wordings) for feature, values in features.items()}
    return {feature: values - group_means(values, sources) for feature, values in features.items()}


def group_means(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """For each row, the mean of its group."""
    return np.asarray(np.bincount(groups, values)[groups] / np.bincount(groups)[groups])


def _quantiles(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The share of the row's group that lies below it. Equal values count half."""
    quantile = (pl.col("value").rank() - 0.5) / pl.len()
    return pl.DataFrame({"value": values, "group": groups}).select(quantile.over("group")).to_series().to_numpy()


def _relative_lengths(characters: np.ndarray, sources: np.ndarray) -> np.ndarray:
    """The logarithm of the translation's length over the median length in its source."""
    rows, length = pl.DataFrame({"length": np.log1p(characters), "source": sources}), pl.col("length")
    relative = (length - length.median().over("source")).clip(-_MOST_LOG_LENGTH, _MOST_LOG_LENGTH)
    return rows.select(relative).to_series().to_numpy()


def _system_leads(values: np.ndarray, loaded: LoadedTable) -> np.ndarray:
    """How far the row's system lies above the means of its sources, shrunk where it translated few of them."""
    sources, systems = loaded.required_sources, numbered(loaded.pairs.codes, loaded.systems.codes)
    rows = pl.DataFrame({"source": sources, "system": systems})
    translated = rows.select(pl.col("source").n_unique().over("system")).to_series().to_numpy()
    leads = group_means(values - group_means(values, sources), systems)
    return np.asarray(leads * translated / (translated + _SOURCES_FOR_HALF_TRUST))
