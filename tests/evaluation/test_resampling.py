import numpy as np
import pytest

from qe_ray.evaluation.resampling import PERMUTATIONS, flipped_sums, paired_p_values


def organisers_flips(permutations, units):
    return np.random.default_rng(0).random((permutations, units), np.float32) <= 0.5


@pytest.mark.parametrize(("units", "permutations"), [(1, 7), (33, 1000), (4001, 999)])
def test_the_flips_are_those_of_numpys_generator(units, permutations):
    values = np.random.default_rng(1).integers(100, size=(units, 2)).astype(float)
    assert (flipped_sums(values, permutations) == organisers_flips(permutations, units) @ values).all()


def test_clear_and_close_differences_get_the_p_of_counting_every_permutation():
    differences = np.random.default_rng(2).normal([0, 0.1, 0.3, 2], 1, (200, 4))
    permuted = np.where(organisers_flips(PERMUTATIONS, 200), -1, 1) @ differences
    expected = ((np.abs(permuted) >= np.abs(differences.sum(0))).sum(0) + 1) / (PERMUTATIONS + 1)
    assert paired_p_values(differences).tolist() == expected.tolist()
