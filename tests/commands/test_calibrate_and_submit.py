import json
import os
import re

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import qe_ray
from qe_ray import Calibration, UserError
from qe_ray.calibration.calibration import Width
from qe_ray.options import COMETKIWI_22
from qe_ray.signature import Signature
from qe_ray.tables.columns import with_columns
from qe_ray.tables.parquet import signed
from tests.helpers import qe_ray_process


def signed_as(table, model, identity):
    return table.replace_schema_metadata(
        signed(table.schema, {"qe_score": Signature(model, identity, "fast", "fp32", False)}).metadata
    )


@pytest.fixture(scope="module")
def calibration(rated):
    return qe_ray.calibrate(rated)


def test_files_hold_each_variant_in_input_order(rated, calibration, tmp_path):
    qe_ray.submit(rated.drop_columns("score"), calibration, tmp_path)
    runs = [
        "primary",
        *(f"contrastive-{name}" for name in ("raw", "shared", "floor", "partition", "combined", "combined-partition")),
    ]
    expected = {f"{run}.{part}.txt" for run in runs for part in ("all", "en-de", "en-zh")}
    assert {path.name for path in tmp_path.glob("*.txt")} == expected

    def read(name):
        return np.array([json.loads(line) for line in (tmp_path / f"{name}.txt").read_text().splitlines()])

    s, german = 100 * rated["qe_score"].to_numpy(), rated["tgt_lang"].to_numpy() == "de"
    epsilon = np.where(german, calibration.languages["de"].epsilon, calibration.languages["zh"].epsilon)
    shared = calibration.shared.epsilon
    assert epsilon.all()
    np.testing.assert_array_equal(read("contrastive-raw.all"), s)
    np.testing.assert_array_equal(read("primary.all"), np.round(s / epsilon) * epsilon)
    np.testing.assert_array_equal(read("contrastive-floor.all"), np.floor(s / epsilon) * epsilon)
    np.testing.assert_array_equal(read("contrastive-shared.all"), np.round(s / shared) * shared)
    np.testing.assert_array_equal(read("primary.en-zh"), read("primary.all")[~german])


def test_second_submission_leaves_nothing_stale_and_nothing_foreign_is_touched(rated, calibration, tmp_path):
    (tmp_path / "primary.en-fr.txt").write_text("mine")
    qe_ray.submit(rated, calibration, tmp_path)
    runs = qe_ray.submit(rated.filter(pc.field("tgt_lang") == "de"), "paper", tmp_path, primary="partition")
    assert not list(tmp_path.glob("*zh*")) + list(tmp_path.glob("*shared*"))
    assert (tmp_path / "primary.en-fr.txt").read_text() == "mine"
    assert runs["primary"] == runs["contrastive-partition"] != runs["contrastive-round"]


def test_a_file_that_is_not_ours_is_not_replaced(rated, calibration, tmp_path):
    (tmp_path / "primary.all.txt").write_text("mine")
    with pytest.raises(UserError, match="not written there by qe-ray"):
        qe_ray.submit(rated, calibration, tmp_path)
    assert (tmp_path / "primary.all.txt").read_text() == "mine"


def test_calibration_file_round_trips(rated, calibration, tmp_path):
    qe_ray.calibrate(rated, path := tmp_path / "calibration.json")
    stored = json.loads(path.read_text())
    assert stored["format"] == 2
    assert stored["languages"]["de"]["sigma"] == pytest.approx(
        100 * pc.stddev(rated.filter(pc.field("tgt_lang") == "de")["qe_score"]).as_py()
    )
    assert qe_ray.submit(rated, path) == qe_ray.submit(rated, calibration)
    path.write_text(json.dumps(stored | {"format": 3}))
    with pytest.raises(UserError, match="later qe-ray"):
        Calibration.of(path)


def test_language_without_calibration_is_refused(rated):
    with pytest.raises(UserError, match=r"target language zh.*has only de"):
        qe_ray.submit(rated, qe_ray.calibrate(rated, languages=["DE"]))


def test_another_model_is_refused(rated):
    calibration = qe_ray.calibrate(signed_as(rated, "one", "1"))
    assert len(qe_ray.submit(signed_as(rated, "moved", "1"), calibration)) == len(rated)
    with pytest.raises(UserError, match="fitted to another model"):
        qe_ray.submit(signed_as(rated, "one", "2"), calibration)


def test_another_scale_is_refused(rated, calibration):
    with pytest.raises(UserError, match="another scale"):
        qe_ray.submit(rated, calibration, metric={"percent": 100 * rated["qe_score"].to_numpy()})


def test_paper_is_for_cometkiwi_22_alone(rated):
    runs = qe_ray.submit(signed_as(rated, COMETKIWI_22, "1"), "paper")
    steps = runs["primary"].to_numpy() / np.where(runs["pair"].to_numpy() == "en-de", 3.497, 2.756)
    np.testing.assert_allclose(steps, np.round(steps))
    with pytest.raises(UserError, match="paper's widths are for"):
        qe_ray.submit(signed_as(rated, "lab/other", "1"), "paper")
    with pytest.raises(UserError, match="no shared width"):
        qe_ray.submit(rated, "paper", primary="shared")


def test_spellings_of_a_language_share_a_calibration(rated, calibration):
    spellings = ["zh", "ZH", "zh_CN", "zh-Hans", " zh "]
    codes = [spellings[row % 5] if code == "zh" else "de-DE" for row, code in enumerate(rated["tgt_lang"].to_pylist())]
    respelt = with_columns(rated, {"tgt_lang": codes})
    assert qe_ray.calibrate(respelt) == calibration
    assert qe_ray.submit(respelt, calibration) == qe_ray.submit(rated, calibration)


def test_language_cannot_steer_a_file_name(rated, calibration, tmp_path):
    with pytest.raises(UserError, match="row 1: src_lang"):
        qe_ray.submit(with_columns(rated, {"src_lang": ["../x"] * len(rated)}), calibration, tmp_path)


def test_null_score_is_never_submitted(rated, calibration):
    with pytest.raises(UserError, match="row 2 has no qe_score"):
        qe_ray.submit(with_columns(rated, {"qe_score": [0.5, None, *rated["qe_score"].to_pylist()[2:]]}), calibration)


def test_smallest_width_wins_a_draw(rated):
    apart = with_columns(rated, {"qe_score": np.tile([3.0, 2, 1, 0], len(rated) // 4)})
    assert qe_ray.calibrate(apart).languages["de"].epsilon == 0


def test_wide_grid_cannot_win_by_hiding_groups(rated):
    width = qe_ray.calibrate(rated, k_max=8, k_step=0.1).languages["de"]
    curve = {name: np.array(values, float) for name, values in width.training["curve"].items()}
    assert width.k == curve["k"][np.nanargmax(curve["tau_b_all"])] < curve["k"][np.nanargmax(curve["tau_b"])]


def test_cross_validation_does_not_reward_noise(rated):
    generator, held_out, in_sample = np.random.default_rng(0), [], []
    for _ in range(10):
        for width in qe_ray.calibrate(rated, metric={"noise": generator.random(len(rated))}).languages.values():
            held_out.append(width.training["cross_validated"]["round"]["tau_b_gain"])
            in_sample.append(max(width.training["curve"]["tau_b"]) - width.training["curve"]["tau_b"][0])
    assert np.mean(held_out) < np.mean(in_sample) / 2


def test_calibrate_prints_gains_and_the_grids_edge(cli, rated, rated_file, tmp_path):
    best = qe_ray.calibrate(rated).languages["de"].k
    code, output, _ = cli("calibrate", rated_file, "--k-max", best, "-o", tmp_path / "c.json")
    assert code == 0
    assert "grid's edge" in output
    assert output.count(" partition") == output.count("combined-partition") == 2


def test_intervals_follow_the_level_and_refuse_too_little_data(rated, calibration):
    def widths(level):
        bounds = qe_ray.intervals(rated, calibration, level=level)
        return bounds["human_high"].to_numpy() - bounds["human_low"].to_numpy()

    assert widths(0.5).mean() < widths(0.9).mean()
    with pytest.raises(UserError, match=r"too little data in en-de for the level 0\.99"):
        widths(0.99)
    with pytest.raises(UserError, match="paper has no intervals"):
        qe_ray.intervals(rated, "paper")


def test_intervals_on_a_table_without_languages(rated):
    german = rated.filter(pc.field("tgt_lang") == "de")
    calibration = qe_ray.calibrate(german)
    bounds = qe_ray.intervals(german.select(["qe_score"]), calibration)
    assert bounds["human_low"] == qe_ray.intervals(german, calibration)["human_low"]


def test_paper_is_checked_like_any_calibration(rated, caplog):
    caplog.set_level("INFO", "qe_ray")
    other = with_columns(rated.drop_columns("qe_score"), {"comet20_qe": rated["qe_score"]})
    qe_ray.submit(other, "paper", metric="comet20_qe")
    assert "suits comet20_qe only if that is the same metric" in caplog.text
    with pytest.raises(UserError, match="fitted to the column cometkiwi"):
        qe_ray.submit(with_columns(other, {"cometkiwi": rated["qe_score"]}), "paper", metric="comet20_qe")
    with pytest.raises(UserError, match="another scale"):
        qe_ray.submit(with_columns(rated, {"qe_score": 100 * rated["qe_score"].to_numpy()}), "paper")
    with pytest.raises(UserError, match=r"comet20_qe is on another scale .* not from 0 to 1"):  # its σ would pass
        qe_ray.submit(
            with_columns(other, {"comet20_qe": rated["qe_score"].to_numpy() - 1}), "paper", metric="comet20_qe"
        )


def test_papers_widths_can_be_tied_to_a_copy_on_disk(rated, tmp_path):
    copy = signed_as(rated, "/models/kiwi", "1")
    with pytest.raises(UserError, match="use `qe-ray run --calibration paper`"):
        qe_ray.submit(copy, "paper")
    Calibration.paper(Signature("/models/kiwi", "1", "fast", "fp32", False)).save(file := tmp_path / "c.json")
    assert qe_ray.submit(copy, file) == qe_ray.submit(rated, "paper")
    with pytest.raises(UserError, match="fitted to another model"):
        qe_ray.submit(signed_as(rated, "/models/kiwi", "2"), file)


def test_a_signature_does_not_excuse_a_width_that_gives_zeros(rated):
    table = signed_as(rated, "one", "1")
    calibration = qe_ray.calibrate(table, k_step=0.2)
    calibration.languages["de"] = Width(17485, 0.2, 3497)
    with pytest.raises(UserError, match="would round every score to 0"):
        qe_ray.submit(table, calibration)


def test_a_namesake_column_does_not_displace_the_models_scores(rated):
    published = with_columns(rated, {"cometkiwi": rated["score"].to_numpy() / 100})
    calibration = qe_ray.calibrate(published, metric="cometkiwi", k_step=0.2)
    runs = qe_ray.submit(signed_as(published, "one", "1"), calibration)
    np.testing.assert_array_equal(runs["contrastive-raw"].to_numpy(), 100 * rated["qe_score"].to_numpy())


def test_a_table_without_sources_gets_the_buckets_alone(rated, calibration):
    runs = qe_ray.submit(rated.select(["src_lang", "tgt_lang", "qe_score"]), calibration)
    assert runs.column_names == ["pair", "primary", "contrastive-raw", "contrastive-floor", "contrastive-shared"]


def test_calibrate_says_when_a_doc_id_is_a_whole_document(rated, caplog):
    caplog.set_level("INFO", "qe_ray")
    qe_ray.calibrate(with_columns(rated, {"doc_id": np.arange(len(rated)) // 80}), k_step=0.2)
    assert "24 of 24 doc_ids hold several different sources" in caplog.text


def test_submit_and_evaluate_load_no_model_code(rated, calibration, tmp_path):
    pq.write_table(signed_as(rated[:40], str(tmp_path), "1"), table := tmp_path / "scores.parquet")
    calibration.save(tmp_path / "c.json")
    environment = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    refused = qe_ray_process("submit", table, "--calibration", "paper", "-o", tmp_path, env=environment)
    measured = qe_ray_process("evaluate", table, "--calibration", tmp_path / "c.json", env=environment)
    assert (refused.returncode, measured.returncode) == (2, 0)
    assert not re.search(r"\| +(torch|qe_ray\.models\.comet|qe_ray\.engine)", refused.stderr + measured.stderr)


@pytest.mark.parametrize("calibration_kind", ["paper", "fitted"])
@pytest.mark.parametrize(("column", "is_signed"), [("qe_score", False), ("qe_score", True), ("kiwi", True)])
def test_another_tools_column_is_refused_beside_the_fitted_metric(rated, calibration_kind, column, is_signed):
    signature = Signature(COMETKIWI_22, "1", "fast", "fp32", False)
    training = signed_as(rated, COMETKIWI_22, "1") if is_signed else rated
    calibration = "paper" if calibration_kind == "paper" else qe_ray.calibrate(training, k_step=0.2)
    table = with_columns(rated.drop_columns("qe_score"), dict.fromkeys((column, "comet20_qe"), rated["qe_score"]))
    if is_signed:
        table = table.replace_schema_metadata(signed(table.schema, {column: signature}).metadata)
    with pytest.raises(UserError, match=f"Pass -m {column}, or calibrate on comet20_qe"):
        qe_ray.submit(table, calibration, metric="comet20_qe")


@pytest.mark.parametrize("spellings", [("zh", "zh-TW"), ("pt_BR", "pt_PT")])
def test_a_variety_gets_its_own_intervals_in_a_table_without_the_other(rated, spellings):
    is_second = rated["tgt_lang"].to_numpy() == "zh"
    human = rated["score"].to_numpy() + 1000 * is_second
    table = with_columns(rated, {"tgt_lang": np.array(spellings)[is_second.astype(int)], "score": human})
    calibration = qe_ray.calibrate(table, k_step=0.2)
    together = qe_ray.intervals(table, calibration)["human_low"]
    for rows in (is_second, ~is_second):
        assert qe_ray.intervals(table.filter(rows), calibration)["human_low"] == together.filter(rows)


def test_only_a_pair_among_the_languages_gets_the_hint_about_pairs(rated):
    with pytest.raises(UserError, match="not pairs"):
        qe_ray.calibrate(rated, languages="en-de")
    with pytest.raises(UserError, match=r"target language fr .* leave that language out\.$"):
        qe_ray.calibrate(rated, languages="fr")
