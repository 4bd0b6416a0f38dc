"""A small linear model that orders the translations of one source better than a metric does alone.

It is a logistic regression on pairs of rows that the humans order: the chance that they prefer one row is the sigmoid
of its lead in the weighted sum of features. That sum only compares rows of one source. To make it mean something across
sources, it is stretched to the first metric's spread and added to that metric's mean for the source.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from qe_ray.calibration.features import Feature, Features, group_means
from qe_ray.evaluation.groups import sort_within_groups

_RIVALS = 8  # each row is paired with this many others, which gives every pair of a source of up to 17 rows
_MOST_PAIRS = 200_000
_NEWTON_STEPS = 8
_LEAST_SPREAD = 1e-9  # below this, a feature differs by rounding alone
# The L2 penalty on a standardised weight has a floor, and grows where there are few sources. The weight of a system's
# mean rests on as many observations as there are systems, so its penalty also grows where those are few.
_PENALTY, _SOURCE_PENALTY, _SYSTEM_PENALTY = 0.003, 2.0, 2.0


class Term(NamedTuple):
    """A feature's part in a combination."""

    weight: float  # in logits, for a lead of one spread
    spread: float  # the feature's standard deviation within the training sources


@dataclass
class Combination:
    """The fitted weights for one target language."""

    terms: dict[Feature, Term]
    slope: float  # points of s for one logit
    sigmas: list[float]  # of each metric's s in training, to tell when other scores are on another scale

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Combination:
        terms = {
            Feature(term["feature"], term.get("metric")): Term(term["weight"], term["spread"])
            for term in stored["terms"]
        }
        return cls(terms, stored["slope"], stored["sigmas"])

    def to_json(self) -> dict[str, Any]:
        terms = [{"feature": kind, "metric": metric, **term._asdict()} for (kind, metric), term in self.terms.items()]
        return {"terms": terms, "slope": self.slope, "sigmas": self.sigmas}

    @property
    def columns(self) -> set[str]:
        return {column for feature in self.terms for column in feature.columns}

    @property
    def temperature(self) -> float:
        """For `partition`: a lead of z logits has the expected sign tanh(z / 2), so nothing needs tuning."""
        return 2 * self.slope

    def scores(self, features: Features, first_metric: np.ndarray, sources: np.ndarray) -> np.ndarray:
        """The variant `combined`. `first_metric` is on the scale of s, and so is the result."""
        return np.asarray(group_means(first_metric, sources) + self.slope * _logits(self.terms, features))


def _logits(terms: Mapping[Feature, Term], features: Features) -> np.ndarray:
    parts = []
    for feature, (weight, spread) in terms.items():
        if feature.describes_system:
            # Where systems lie further apart than in training, their means would drown out what is known of each row.
            spread = max(spread, float(features[feature].std()))
        parts.append(features[feature] * (weight / spread))
    return np.asarray(sum(parts))


def ordered_pairs(human: np.ndarray, sources: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of rows of one source, as (preferred rows, other rows). Their number is linear in the rows."""
    generator = np.random.default_rng(0)
    order, bounds = sort_within_groups(sources, generator.random(len(sources)))
    sizes = np.diff(bounds)
    start, size = np.repeat(bounds[:-1], sizes), np.repeat(sizes, sizes)
    place, rings = np.arange(len(order)) - start, []
    for step in range(1, _RIVALS + 1):
        # The rows of a source stand in a ring. Two rows that face each other must not be paired twice.
        is_new = (2 * step < size) | ((2 * step == size) & (place < step))
        rings.append([order[is_new], order[(start + (place + step) % size)[is_new]]])
    first, second = np.hstack(rings)
    kept = generator.permutation(np.flatnonzero(human[first] != human[second]))[:_MOST_PAIRS]
    first, second = first[kept], second[kept]
    first_wins = human[first] > human[second]
    return np.where(first_wins, first, second), np.where(first_wins, second, first)


def fit_combination(
    features: Features, human: np.ndarray, sources: np.ndarray, systems: int, sigmas: list[float]
) -> Combination | None:
    """None if no two rows of a source differ in their human scores, or none differ in the first metric."""
    spreads = {feature: float(values.std()) for feature, values in features.items() if values.std() > _LEAST_SPREAD}
    preferred, other = ordered_pairs(human, sources)
    if not len(preferred) or Feature("score", 0) not in spreads:
        return None
    leads = np.array([(features[name][preferred] - features[name][other]) / spread for name, spread in spreads.items()])
    penalties = np.full(len(spreads), _PENALTY + _SOURCE_PENALTY / len(np.unique(sources[preferred])))
    penalties[[feature.describes_system for feature in spreads]] += _SYSTEM_PENALTY / max(systems - 1, 1) ** 2
    # The penalties are for standardised leads, and a lead spreads √2 times as widely as a row's value.
    weights = _logistic_weights(leads / np.sqrt(2), penalties) / np.sqrt(2)
    terms = {name: Term(float(weight), spreads[name]) for name, weight in zip(spreads, weights, strict=True)}
    logit_spread = float(_logits(terms, features).std())
    if logit_spread <= _LEAST_SPREAD:
        return None
    return Combination(terms, spreads[Feature("score", 0)] / logit_spread, sigmas)


def _logistic_weights(leads: np.ndarray, penalties: np.ndarray) -> np.ndarray:
    """Minimises mean(log(1 + exp(-weights · lead))) + Σ penalty × weight² / 2. `leads` is (features, pairs)."""
    weights, pairs = np.zeros(len(leads)), leads.shape[1]
    for _ in range(_NEWTON_STEPS):
        misses = (1 - np.tanh(weights @ leads / 2)) / 2
        gradient = penalties * weights - leads @ misses / pairs
        hessian = np.diag(penalties) + (leads * (misses * (1 - misses))) @ leads.T / pairs
        weights -= np.linalg.solve(hessian, gradient)
    return weights
