import csv
import json
import os

import numpy as np
import polars as pl
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from scipy import stats

import qe_ray
from qe_ray import UserError
from qe_ray.signature import Signature
from qe_ray.tables.columns import with_columns
from qe_ray.tables.parquet import signed
from tests.helpers import qe_ray_process


@pytest.fixture
def noise_file(rated, tmp_path):
    np.savetxt(path := tmp_path / "noise.v2.txt", np.random.default_rng(0).random(len(rated)))
    return path


def test_json_follows_the_official_definition(cli, rated, rated_file):
    code, output, _ = cli("evaluate", rated_file, "--json")
    measures = json.loads(output)["qe_score"]
    for language, rows in rated.to_pandas().groupby("tgt_lang"):
        taus = [stats.kendalltau(group["score"], group["qe_score"]).statistic for _, group in rows.groupby("doc_id")]
        assert measures[f"en-{language}"]["tau_b"] == pytest.approx(np.nanmean(taus))
    assert code == 0
    for measure in ("tau_b", "tau_b_all", "coverage", "spa"):
        assert measures["average"][measure] == pytest.approx(
            (measures["en-de"][measure] + measures["en-zh"][measure]) / 2
        )
    low, high = measures["average"]["tau_b_interval"]
    assert low < measures["average"]["tau_b"] < high


def test_every_kind_of_table_gives_one_result(rated, rated_file):
    expected = qe_ray.evaluate(rated_file)
    for table in (rated, rated.to_pandas(), pl.from_arrow(rated), rated.to_pylist()):
        assert qe_ray.evaluate(table) == expected


def test_metrics_are_tested_against_each_other(rated_file, noise_file, rated):
    assert qe_ray.evaluate(rated_file, ["qe_score", noise_file]).to_pylist()[-1]["p_values"]["qe_score"] < 0.001
    twins = qe_ray.evaluate(rated, {"a": "qe_score", "b": 2 * rated["qe_score"].to_numpy()})
    assert twins.to_pylist()[-1]["p_values"]["a"] == 1


def test_two_metrics_with_one_name_are_refused(rated_file, noise_file):
    with pytest.raises(UserError, match="Two metrics are named noise"):
        qe_ray.evaluate(rated_file, [noise_file, f"noise={noise_file}"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda lines: lines[:-1], "ends at line 959, but .* has 960 rows"),
        (lambda lines: ["score", *lines], "line 1: the score is 'score"),
        (lambda lines: [*lines[:4], "nan", *lines[5:]], "line 5 has no number"),
        (lambda lines: [*lines[:4], "", *lines[5:]], "line 5 has no number"),
        (lambda lines: [*lines[:4], "inf", *lines[5:]], "line 5"),
    ],
)
def test_bad_score_file_is_refused_with_its_line(rated_file, noise_file, change, message):
    noise_file.write_text("\n".join(change(noise_file.read_text().splitlines())))
    with pytest.raises(UserError, match=message):
        qe_ray.evaluate(rated_file, noise_file)


def test_score_file_as_windows_saves_it(rated_file, noise_file):
    expected = qe_ray.evaluate(rated_file, noise_file)
    noise_file.write_bytes(
        b"\xef\xbb\xbf" + noise_file.read_bytes().replace(b"\n", b"\r\n").replace(b".", b",") + b"\r\n"
    )
    assert qe_ray.evaluate(rated_file, noise_file) == expected


def test_slices_equal_their_own_evaluation(cli, rated, rated_file):
    measures = json.loads(cli("evaluate", rated_file, "--by", "Domain", "--json")[1])["qe_score"]["en-de"]["by"]["news"]
    assert measures["tau_b"] == qe_ray.evaluate(rated.filter(pc.field("domain") == "news"))["tau_b"][0].as_py()


def test_rows_without_human_score_are_left_out_and_counted(rated, caplog):
    caplog.set_level("INFO", "qe_ray")
    gaps = with_columns(rated, {"score": [None] * 8 + rated["score"].to_pylist()[8:]})
    assert qe_ray.evaluate(gaps) == qe_ray.evaluate(rated[8:])
    assert "Left out 8 rows" in caplog.text


def test_gaps_are_explained(rated, caplog):
    caplog.set_level("INFO", "qe_ray")
    with pytest.raises(UserError, match="nothing to rank"):
        qe_ray.evaluate(with_columns(rated, {"score": np.ones(len(rated))}))
    measures = qe_ray.evaluate(
        with_columns(rated, {"tgt_system": np.arange(len(rated)), "doc_id": ["talk"] * 480 + ["other"] * 480})
    )
    assert measures["spa"].null_count == len(measures)
    assert "en-de has no spa" in caplog.text
    assert "4 of 4 doc_ids hold several different sources" in caplog.text


def test_regional_variants_stay_apart_where_both_occur(rated):
    codes = [{"de": "pt-BR", "zh": "pt_PT"}[code] for code in rated["tgt_lang"].to_pylist()]
    measures = qe_ray.evaluate(with_columns(rated, {"tgt_lang": codes}))
    assert measures["pair"].to_pylist() == ["en-pt_br", "en-pt_pt", "average"]
    assert measures["tau_b"] == qe_ray.evaluate(rated)["tau_b"]


def test_names_stay_text_in_csv_and_latex(cli, rated_file, noise_file):
    arguments = ("evaluate", rated_file, "-m", f"@cmd\\x_1&%={noise_file}", "--format")
    assert list(csv.reader(cli(*arguments, "csv")[1].splitlines()))[1][1] == "'@cmd\\x_1&%"
    assert r"@cmd\textbackslash{}x\_1\&\%" in cli(*arguments, "latex")[1]


def test_small_table_runs_the_kernels_as_python_with_the_same_result(cli, rated, tmp_path):
    pq.write_table(rated[:240], table := tmp_path / "small.parquet")
    arguments = ["evaluate", table, "--calibration", "paper", "--json"]
    done = qe_ray_process(
        *arguments, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1", "PYTHONWARNINGS": "error::RuntimeWarning"}
    )
    assert "numba" not in done.stderr
    assert done.stdout == cli(*arguments)[1]


def test_one_translation_a_source_gets_the_correlations(cli, tmp_path):
    (table := tmp_path / "rows.csv").write_text("src,mt,score,qe_score\na,x,60,0.6\nb,y,65,0.61\nc,z,85,0.8\n")
    measures = json.loads(cli("evaluate", table, "--json")[1])["qe_score"]["average"]
    assert [measures["spearman"], measures["kendall"], measures["tau_b"]] == [pytest.approx(1), 1, None]
    assert measures["pearson"] == pytest.approx(stats.pearsonr([60, 65, 85], [0.6, 0.61, 0.8]).statistic)
    output = cli("evaluate", table, "-m", "qe_score", "score")[1]
    assert "spearman" in output
    assert "tau_b" not in output


def test_without_doc_id_the_source_text_makes_the_groups(rated):
    assert qe_ray.evaluate(rated.drop_columns("doc_id")) == qe_ray.evaluate(rated)


def test_all_signed_columns_are_measured_in_their_own_direction(rated):
    table = with_columns(rated, {"errors": -rated["qe_score"].to_numpy()})
    signatures = {
        "qe_score": Signature("one", "1", "fast", "fp32", False),
        "errors": Signature("two", "2", "fast", "fp32", False, lower_is_better=True),
    }
    first, second = qe_ray.evaluate(table.cast(signed(table.schema, signatures))).to_pylist()[:2]
    assert (first["metric"], second["metric"]) == ("qe_score", "errors")
    assert first["tau_b"] == second["tau_b"] > 0


def test_printed_tables_fit_a_terminal_and_show_chance(cli, rated_file, tmp_path):
    qe_ray.calibrate(rated_file, tmp_path / "c.json", k_step=0.2)
    output = cli("evaluate", rated_file, "--calibration", tmp_path / "c.json")[1]
    assert max(map(len, output.splitlines())) <= 85
    assert output.count("(chance)") == 3
