"""Against expected.json: what the organisers' functions and mt-metrics-eval return on public data."""

import json

import numpy as np
import pyarrow.parquet as pq
import pytest

import qe_ray
from benchmarks import quality
from qe_ray.models.files import HubRepository
from qe_ray.options import COMETKIWI_22

SETS = ["iwslt23_acl_ende_gold", "iwslt23_acl_ende_asr", "wmt23_ende_dasqm", "wmt23_zhen_dasqm"]


@pytest.fixture(scope="module")
def fitted(shared_data):
    expected = json.loads((shared_data / "expected.json").read_text())
    assert list(expected) == SETS
    files = {name: shared_data / f"{name}.parquet" for name in SETS}
    return {name: (file, qe_ray.calibrate(file, metric="cometkiwi"), expected[name]) for name, file in files.items()}


def variants(file, calibration):
    rows = qe_ray.evaluate(file, "cometkiwi", calibration=calibration).to_pylist()
    return {row["metric"]: row for row in rows if row["pair"] == "average"}


@pytest.mark.parametrize("name", SETS)
def test_sweep_and_variants(fitted, name):
    file, calibration, expected = fitted[name]
    (width,) = calibration.languages.values()
    assert [width.sigma, width.k, width.epsilon] == pytest.approx(
        [expected["sigma"], expected["best_k"], expected["best_epsilon"]], abs=1e-9
    )
    assert width.training["curve"]["tau_b"] == pytest.approx(expected["tau_b_by_k"], abs=1e-9)
    measures = variants(file, calibration)
    for variant in ("raw", "round", "floor", "ceil"):
        assert measures[variant]["tau_b"] == pytest.approx(expected[variant]["tau_b"], abs=1e-9)
        assert measures[variant]["spa"] == pytest.approx(
            expected[variant]["spa"], abs=5e-4 if variant == "raw" else 3e-3
        )


@pytest.mark.parametrize("name", SETS[2:])
@pytest.mark.parametrize("key", ["acc_eq", "acc_eq_coarse"])
def test_pairwise_accuracy(fitted, name, key):
    file, _, expected = fitted[name]
    table = pq.read_table(file).to_pandas()
    if key == "acc_eq_coarse":
        table["score"] = np.floor(table["score"] / 20)
    row = qe_ray.evaluate(table, {"s": 100 * table["cometkiwi"]}).to_pylist()[0]
    raw, best, threshold = (expected[key][name] for name in ("raw", "best", "best_threshold"))
    assert [row["acc_eq"], row["acc_eq_calibrated"]] == pytest.approx([raw, best], abs=1e-9)
    # Among thresholds of equal accuracy, rounding decides the oracle's choice; ours is the smallest.
    assert threshold - 0.005 < row["acc_eq_threshold"] <= threshold + 1e-9


def test_partition_doubles_the_papers_gain_and_keeps_spa(fitted):
    gains, spa_changes = [], []
    for file, calibration, _ in fitted.values():
        (width,) = calibration.languages.values()
        gains.append([width.training["cross_validated"][name]["tau_b_all_gain"] for name in ("round", "partition")])
        measures = variants(file, calibration)
        spa_changes.append(measures["partition"]["spa"] - measures["raw"]["spa"])
    paper, ours = np.mean(gains, axis=0)
    assert ours >= 2 * paper > 0
    assert abs(np.mean(spa_changes)) < 0.005


@pytest.mark.parametrize("name", SETS)
def test_intervals_cover_and_beat_ignoring_the_metric(fitted, name):
    held_out = quality.interval_quality(pq.read_table(fitted[name][0]))
    assert held_out["% covered"] == pytest.approx(90, abs=2)
    assert held_out["width"] < held_out["blind width"]


def test_combination_triples_the_papers_gain(fitted):
    held_out = [
        width.training["cross_validated"] for _, each, _ in fitted.values() for width in each.languages.values()
    ]
    paper, ours = (
        np.mean([gains[name]["tau_b_all_gain"] for gains in held_out]) for name in ("round", "combined-partition")
    )
    assert ours >= 3 * paper > 0.06


def test_combination_on_mqm_labels(shared_data):
    table = pq.read_table(shared_data / "wmt23_ende_mqm.parquet")
    assert quality.gains(table, ["cometkiwi"])["combined-partition gain"] >= 7
    six = quality.gains(table, ["cometkiwi", *table.column_names[-5:]])
    assert six["raw"] + six["combined-partition gain"] >= 44


def test_combination_of_close_systems_suits_systems_that_lie_far_apart(shared_data, fitted):
    calibration = qe_ray.calibrate(shared_data / "wmt23_ende_mqm.parquet", metric="cometkiwi")
    measures = variants(fitted["iwslt23_acl_ende_gold"][0], calibration)
    assert measures["combined-partition"]["tau_b_all"] >= measures["partition"]["tau_b_all"]


def test_real_weights_give_the_published_scores(shared_data):
    if not HubRepository(COMETKIWI_22).has("checkpoints/model.ckpt"):
        pytest.skip("the gated COMETKiwi-22 weights are not in the Hub cache")
    scored = qe_ray.score(shared_data / "published_scores.jsonl", precision="fp32")
    np.testing.assert_allclose(scored["qe_score"].to_numpy(), scored["cometkiwi"].to_numpy(), atol=5e-4)
