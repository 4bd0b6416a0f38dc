import itertools
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from qe_ray.evaluation import resampling
from qe_ray.evaluation.accuracy import pairwise_accuracy
from qe_ray.evaluation.cells import correlations
from qe_ray.evaluation.tau import HumanRanks

tied_rows = st.lists(st.tuples(st.integers(0, 4), st.integers(0, 5), st.integers(-8, 8)), min_size=1, max_size=60)


def scipy_taus(groups, human, predictions):
    with warnings.catch_warnings(action="ignore"):
        return [stats.kendalltau(human[groups == g], predictions[groups == g]).statistic for g in np.unique(groups)]


@given(tied_rows, st.floats(0.1, 9), st.booleans())
def test_tau_b_is_scipys(rows, width, compiled):
    groups, human, predictions = np.array(rows).T
    swept = HumanRanks(groups, human, compiled).sweep(predictions, [0, width])
    for taus, values in zip(swept.taus, (predictions, np.round(predictions / width) * width), strict=True):
        np.testing.assert_allclose(taus, scipy_taus(groups, human, values), atol=1e-12)


def test_tau_b_is_scipys_in_large_groups_across_threads():
    generator = np.random.default_rng(0)
    groups, human = generator.integers(3, size=300_000), generator.integers(100, size=300_000)
    predictions = np.round(human + generator.normal(0, 30, 300_000), 1)
    taus = HumanRanks(groups, human).taus(predictions).taus
    np.testing.assert_allclose(taus, scipy_taus(groups, human, predictions), atol=1e-12)


@given(st.lists(st.tuples(st.integers(0, 40), st.integers(-20, 20)), min_size=2, max_size=80))
def test_correlations_are_scipys(rows):
    human, predictions = np.array(rows, float).T
    oracles = {"pearson": stats.pearsonr, "spearman": stats.spearmanr, "kendall": stats.kendalltau}
    with warnings.catch_warnings(action="ignore"):
        expected = {name: oracle(human, predictions).statistic for name, oracle in oracles.items()}
    as_one_group = HumanRanks(np.zeros(len(rows), int), human)
    assert correlations(as_one_group, predictions) == pytest.approx(expected, abs=1e-12, nan_ok=True)


def test_a_group_of_tied_predictions_is_hidden_only_from_tau_b():
    groups, human = np.repeat([0, 1, 2], 2), np.array([1, 2, 1, 2, 5, 5])
    taus = HumanRanks(groups, human).taus(np.array([1, 2, 3, 3, 1, 2]))
    assert taus.means() == {"tau_b": 1, "tau_b_all": 0.5, "coverage": 0.5}


@given(tied_rows.filter(lambda rows: len({row[0] for row in rows}) < len(rows)), st.booleans())
def test_accuracy_matches_its_definition(rows, compiled):
    def accuracy(threshold):
        by_group = [
            [np.sign(a[1] - b[1]) == np.sign(a[2] - b[2]) * (abs(a[2] - b[2]) > threshold) for a, b in pairs]
            for group in range(5)
            if (pairs := list(itertools.combinations([row for row in rows if row[0] == group], 2)))
        ]
        return np.mean([np.mean(group) for group in by_group])

    measured = pairwise_accuracy(*np.array(rows).T, compiled)
    assert np.nanmean(measured.by_group) == pytest.approx(accuracy(0))
    assert measured.calibrated == pytest.approx(max(map(accuracy, range(17)))) == accuracy(measured.threshold)


@pytest.mark.parametrize("size", [8, 300, 6000])
def test_p_values_are_scipys(size):
    differences = np.round(np.random.default_rng(size).normal(1.3 / size**0.5, 1, size), 1)
    expected = stats.permutation_test(
        [differences], np.sum, permutation_type="samples", n_resamples=4000, batch=500, random_state=0
    )
    assert resampling.paired_p_values(differences[:, None])[0] == pytest.approx(expected.pvalue, abs=0.035)


@pytest.mark.parametrize("size", [400, 6000])
def test_bootstrap_interval_is_scipys(size):
    values = np.random.default_rng(0).exponential(size=size)
    expected = stats.bootstrap([values], np.sum, n_resamples=2000, method="percentile", random_state=0)
    bounds = resampling.interval(resampling.bootstrap_sums(values[:, None])[:, 0])
    assert bounds == pytest.approx(list(expected.confidence_interval), abs=0.3 * expected.standard_error)
