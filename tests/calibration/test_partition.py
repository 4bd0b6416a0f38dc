import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from qe_ray.calibration.partition import partition


def objective(scores, blocks, temperature):
    apart = blocks[:, None] > blocks[None, :]
    return np.tanh((scores[:, None] - scores[None, :]) / temperature)[apart].sum() / np.sqrt(apart.sum())


def test_the_worked_example():
    assert partition(np.array([30.0, 10, 11]), np.zeros(3, int), 10).tolist() == [30, 10.5, 10.5]


@settings(max_examples=150)
@given(st.lists(st.integers(0, 60), min_size=2, max_size=10).filter(np.ptp), st.floats(0.5, 80), st.booleans())
def test_search_is_exact(values, temperature, compiled):
    scores = np.array(values, float)
    distinct, atom = np.unique(scores, return_inverse=True)
    cuts = (cut for cut in itertools.product([0, 1], repeat=len(distinct) - 1) if any(cut))
    best = max(objective(scores, np.cumsum([0, *cut])[atom], temperature) for cut in cuts)
    means = partition(scores, np.zeros(len(scores), int), temperature, compiled)
    assert objective(scores, means, temperature) == pytest.approx(best)
    for value in np.unique(means):
        assert value == pytest.approx(scores[means == value].mean())
    assert all(np.ptp(means[scores == value]) == 0 for value in distinct)


def test_sources_are_independent_and_never_all_merged():
    generator = np.random.default_rng(0)
    sources, scores = generator.integers(800, size=6000), generator.normal(70, 1e-3, 6000)
    means = partition(scores, sources, 15)
    for source in range(0, 800, 40):
        rows = sources == source
        np.testing.assert_array_equal(means[rows], partition(scores[rows], sources[rows], 15))
        assert len(set(means[rows])) > 1 or rows.sum() <= 1


def test_a_thousand_candidates_keep_their_order():
    scores = np.sort(np.random.default_rng(0).normal(70, 10, 1000))
    means = partition(scores, np.zeros(1000, int), 10)
    assert (np.diff(means) >= 0).all()
    assert 1 < len(set(means)) < 20
    assert objective(scores, means, 10) > objective(scores, scores, 10)


def test_equal_scores_keep_their_value():
    assert partition(np.full(7, 0.1), np.zeros(7, int), 1).tolist() == [0.1] * 7
