import pyarrow.compute as pc
import pytest

import qe_ray
from qe_ray import UserError
from qe_ray.tables.columns import with_columns


def test_unscored_rows_are_passed_over(rated):
    scores = rated["qe_score"].to_pylist()
    gapped = with_columns(rated, {"qe_score": [None, *scores[1:]]})
    calibration = qe_ray.calibrate(rated)
    lows = [qe_ray.intervals(table, calibration)["human_low"].to_pylist() for table in (gapped, rated)]
    assert lows[0] == [None, *lows[1][1:]]


def test_intervals_refuse_what_would_mislead(rated, tmp_path):
    table = with_columns(rated, {"other": pc.add(rated["qe_score"], -0.3)})
    qe_ray.calibrate(table, metric="other").save(calibration := tmp_path / "c.json")
    with pytest.raises(UserError, match="fitted to the column other"):
        qe_ray.intervals(table, calibration)
    with pytest.raises(UserError, match="without their intervals"):
        qe_ray.intervals(table, calibration, tmp_path / "out.txt", metric="other")
    with pytest.raises(UserError, match="--src-lang and --tgt-lang"):
        qe_ray.intervals(table.drop_columns(["src_lang", "tgt_lang"]), calibration, metric="other")
    close = {"src_lang": ["en"] * 2, "tgt_lang": ["de"] * 2, "other": [0.5, 0.501]}
    assert len(qe_ray.intervals(close, calibration, metric="other")) == 2
