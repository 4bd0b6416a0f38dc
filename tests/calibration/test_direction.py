"""A submission rises with quality, whichever way the metric and the human scores point."""

import numpy as np
import pytest

import qe_ray
from qe_ray import UserError
from qe_ray.tables.columns import with_columns

QUICK = {"k_step": 0.05}


def negated(table, column):
    return with_columns(table, {column: -table[column].to_numpy()})


@pytest.fixture(scope="module")
def upright(rated):
    return qe_ray.calibrate(rated, **QUICK)


@pytest.fixture(scope="module")
def for_errors(rated, tmp_path_factory):
    file = tmp_path_factory.mktemp("errors") / "calibration.json"
    qe_ray.calibrate(negated(rated, "qe_score"), file, lower_is_better="qe_score", **QUICK)
    return file


@pytest.mark.parametrize("column", ["qe_score", "score"])
def test_a_reversed_column_is_refused_until_it_is_named(rated, upright, column):
    table = negated(rated, column)
    with pytest.raises(UserError, match=f"--lower-is-better {column}"):
        qe_ray.calibrate(table)
    assert qe_ray.calibrate(table, lower_is_better=column, **QUICK).languages == upright.languages
    assert qe_ray.evaluate(table, lower_is_better=column) == qe_ray.evaluate(rated)


def test_evaluate_shows_the_negative_figure_and_names_the_option(rated, caplog):
    caplog.set_level("INFO", "qe_ray")
    taus = qe_ray.evaluate(negated(rated, "qe_score"))["tau_b"].to_numpy()
    np.testing.assert_allclose(taus, -qe_ray.evaluate(rated)["tau_b"].to_numpy())
    assert "--lower-is-better qe_score" in caplog.text


def test_a_calibration_remembers_its_direction(rated, upright, for_errors, tmp_path):
    table, expected = negated(rated, "qe_score"), qe_ray.submit(rated, upright)
    assert qe_ray.submit(table.drop_columns("score"), for_errors) == expected
    np.savetxt(file := tmp_path / "test.txt", table["qe_score"].to_numpy())
    assert qe_ray.submit(table, for_errors, metric=file) == expected
    assert qe_ray.evaluate(table, calibration=for_errors) == qe_ray.evaluate(rated, calibration=upright)
    assert qe_ray.intervals(table, for_errors)["human_low"] == qe_ray.intervals(rated, upright)["human_low"]


def test_a_calibration_remembers_the_direction_of_the_human_scores(rated, upright, tmp_path):
    table = negated(rated, "score")
    qe_ray.calibrate(table, file := tmp_path / "c.json", lower_is_better="score", **QUICK)
    assert qe_ray.submit(table, file)["primary"] == qe_ray.submit(rated, upright)["primary"]
    expected = qe_ray.evaluate(rated, calibration=upright)["tau_b"]
    assert qe_ray.evaluate(table, calibration=file)["tau_b"] == expected
    assert qe_ray.evaluate(rated, calibration=file, higher_is_better="score")["tau_b"] == expected


def test_the_opposite_direction_is_refused(rated, upright, for_errors):
    for calibration in (upright, "paper"):
        with pytest.raises(UserError, match="for which higher is better"):
            qe_ray.submit(rated, calibration, lower_is_better="qe_score")
    with pytest.raises(UserError, match="for which lower is better"):
        qe_ray.submit(rated, for_errors, higher_is_better="qe_score")


def test_another_column_is_not_negated_unasked(rated, for_errors):
    table = with_columns(rated.drop_columns(["qe_score", "score"]), {"kiwi": rated["qe_score"]})
    with pytest.raises(UserError, match="pass --lower-is-better kiwi"):
        qe_ray.submit(table, for_errors, metric="kiwi")


def test_scores_that_fall_with_quality_are_not_submitted(rated, for_errors):
    with pytest.raises(UserError, match="runs against the human scores"):
        qe_ray.submit(rated, for_errors)
    with pytest.raises(UserError, match="runs against the human scores"):
        qe_ray.submit(with_columns(rated, {"qe_score": 1 - rated["qe_score"].to_numpy()}), "paper")


def test_scores_that_fall_with_quality_get_no_intervals(rated, upright):
    with pytest.raises(UserError, match="runs against the human scores"):
        qe_ray.intervals(negated(rated, "qe_score"), upright)
