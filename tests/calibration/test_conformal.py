import numpy as np
import pyarrow as pa
import pytest
from scipy import stats

import qe_ray


def ratings(seed, rows=8000):
    """The human score is normal around 100 × the metric, and spreads more where the metric is low."""
    generator = np.random.default_rng(seed)
    metric = generator.uniform(0.4, 0.9, rows)
    columns = {
        "doc_id": np.arange(rows) // 4,
        "qe_score": metric,
        "score": generator.normal(100 * metric, spread(metric)),
    }
    return pa.table(columns)


def spread(metric):
    return 30 * (1 - metric)


@pytest.mark.parametrize("level", [0.5, 0.9])
def test_intervals_cover_new_rows_and_are_nearly_as_narrow_as_the_true_ones(level):
    calibration = qe_ray.calibrate(ratings(0), src_lang="en", tgt_lang="de", k_step=0.2)
    bounded = qe_ray.intervals(ratings(1), calibration, level=level)
    metric, human, low, high = (bounded[name].to_numpy() for name in ("qe_score", "score", "human_low", "human_high"))
    assert ((low <= human) & (human <= high)).mean() == pytest.approx(level, abs=0.025)
    true_widths = 2 * stats.norm.ppf((1 + level) / 2) * spread(metric)  # of the normal distribution above
    for rows in (metric < 0.6, metric > 0.7):
        assert (high - low)[rows].mean() == pytest.approx(true_widths[rows].mean(), rel=0.2)
