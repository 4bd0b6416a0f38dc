"""The measures of a system ranking, on a made-up table."""

import numpy as np
import pyarrow as pa
import pytest

import qe_ray

# A row for each of eight sources, and a column for each of the systems a, b and c.
HUMAN = np.array(
    [[90, 70, 75], [60, 65, 40], [85, 85, 80], [70, 50, 72], [95, 90, 60], [40, 55, 58], [77, 70, 70], [66, 61, 69]]
)
METRIC = np.array(
    [[81, 80, 62], [55, 71, 50], [90, 83, 88], [64, 66, 61], [79, 85, 70], [52, 50, 63], [70, 76, 69], [60, 58, 65]]
)
TABLE = pa.table(
    {
        "doc_id": np.repeat(range(8), 3),
        "tgt_system": list("abc") * 8,
        "score": HUMAN.ravel(),
        "qe_score": METRIC.ravel(),
    }
)


def measured(values):
    return qe_ray.evaluate(TABLE, {"metric": values}).to_pylist()[0]


def test_spa_is_the_organisers():
    # From subset2evaluate 1.0.27, through benchmarks.organisers.spa.
    assert measured(METRIC.ravel())["spa"] == pytest.approx(0.671666667, abs=1e-9)


def test_system_accuracy_counts_pairs_of_systems():
    # The humans' totals are 583, 546 and 524, and the metric's 551, 569 and 528: only a and b change places.
    assert measured(METRIC.ravel())["system_acc"] == pytest.approx(2 / 3)


@pytest.mark.parametrize("names", ["abc", "cba"])
def test_chance_is_the_better_of_a_constant_and_a_random_metric(names):
    table = TABLE.set_column(1, "tgt_system", [list(names) * 8])
    metrics = {"constant": np.ones(24)} | {
        str(seed): np.random.default_rng(seed).normal(size=24) for seed in range(200)
    }
    constant, *randoms = (qe_ray.evaluate(table, {name: values}).to_pylist()[0] for name, values in metrics.items())
    for measure in ("spa", "acc_eq"):
        best = max(constant[measure], np.mean([row[measure] for row in randoms]))
        assert constant[f"{measure}_chance"] == pytest.approx(best, abs=0.03)
