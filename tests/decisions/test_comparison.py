import csv
import io
import json

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from scipy import stats

import qe_ray
from qe_ray import UserError
from qe_ray.decisions.system_names import short_names
from qe_ray.signature import Signature
from qe_ray.tables.columns import with_columns
from qe_ray.tables.parquet import signed


def test_comparison_is_paired_on_shared_sources(rated):
    table = rated.filter((pc.field("tgt_system") != "b") | (pc.field("domain") == "news"))
    wide = (
        table.filter(pc.field("tgt_lang") == "de")
        .to_pandas()
        .pivot(index="doc_id", columns="tgt_system", values="qe_score")
    )
    comparison = qe_ray.compare(table)
    tests = comparison.tests.filter(pc.field("pair") == "en-de").to_pylist()
    assert len(tests) == 6
    for test in tests:
        gaps = (wide[test["system"]] - wide[test["against"]]).dropna().to_numpy()
        expected = stats.permutation_test([gaps], np.mean, permutation_type="samples", random_state=0).pvalue
        assert test["p_value"] == pytest.approx(expected, abs=0.03)
        assert (test["wins"], test["losses"], test["sources"]) == ((gaps > 0).sum(), (gaps < 0).sum(), len(gaps))
    for system in comparison.systems.filter(pc.field("pair") == "en-de").to_pylist():
        assert system["low"] < system["mean"] == pytest.approx(wide[system["system"]].mean())


def test_clusters_need_every_difference_to_be_significant():
    generator = np.random.default_rng(0)
    noise = generator.normal(0, 0.1, 200)
    scores = {"top": noise + 0.5, "twin": generator.permutation(noise) + 0.499, "low": noise}
    table = {
        "tgt_system": np.repeat(list(scores), 200),
        "doc_id": np.tile(range(200), 3),
        "qe_score": np.concatenate(list(scores.values())),
    }
    systems = qe_ray.compare(table).systems.to_pydict()
    assert (systems["system"], systems["cluster"], systems["pair"]) == (list(scores), [1, 1, 2], ["all"] * 3)


def test_compare_by_column_on_the_command_line(cli, rated_file):
    systems = json.loads(cli("compare", rated_file, "--by", "domain", "--json")[1])["systems"]
    assert {(row["by"], row["sources"]) for row in systems} == {(None, 120), ("news", 60), ("talk", 60)}
    assert "cluster" in cli("compare", rated_file)[1]


def test_one_system_is_nothing_to_compare(rated):
    with pytest.raises(UserError, match="only one system"):
        qe_ray.compare(rated.filter(pc.field("tgt_system") == "a"))


# `partial` has only the easy source, where it is the worse of the two.
UNEVEN = pa.table(
    {
        "doc_id": [1, 2, 3, 1],
        "tgt_system": ["whole", "whole", "whole", "partial"],
        "qe_score": [0.9, 0.2, 0.3, 0.8],
        "score": [90.0, 20, 30, 80],
    }
)


def test_no_system_gains_by_leaving_out_hard_sources(cli, tmp_path):
    pq.write_table(UNEVEN, table := tmp_path / "uneven.parquet")
    code, output, errors = cli("compare", table, "--json", "--report", tmp_path / "report.html")
    whole, partial = json.loads(output)["systems"]
    assert (code, whole["system"], partial["low"]) == (0, "whole", None)
    assert whole["mean"] < partial["mean"]
    assert "means do not compare" in errors


def test_unscored_rows_are_passed_over(rated):
    scores = rated["qe_score"].to_pylist()
    gapped = with_columns(rated, {"qe_score": [None, *scores[1:]]})
    with_gap, without_row = qe_ray.compare(gapped), qe_ray.compare(rated[1:])
    assert with_gap.tests == without_row.tests
    assert with_gap.systems["mean"] == without_row.systems["mean"]
    assert with_gap.systems["unscored"].to_pylist() == [1, 0, 0, 0, 0, 0, 0, 0]


def test_the_documented_columns_come_first(rated):
    comparison = qe_ray.compare(rated)
    assert " ".join(comparison.systems.column_names[:8]) == "pair by system cluster sources mean low high"
    assert " ".join(comparison.tests.column_names[:10]) == (
        "pair by system against sources difference wins ties losses p_value"
    )


def test_systems_of_different_sources_need_languages(rated):
    systems = pc.binary_join_element_wise(rated["tgt_system"].cast(pa.string()), rated["tgt_lang"], "-")
    documents = pc.binary_join_element_wise(rated["doc_id"], rated["tgt_lang"], "-")
    table = with_columns(rated, {"tgt_system": systems, "doc_id": documents})
    assert len(qe_ray.compare(table).systems) == 8
    with pytest.raises(UserError, match="share no source, and the table does not give its languages"):
        qe_ray.compare(table.drop_columns(["src_lang", "tgt_lang"]))


def test_systems_that_a_third_one_links_are_compared():
    table = {"doc_id": [1, 1, 2, 2], "tgt_system": ["a", "b", "b", "c"], "qe_score": [0.3, 0.2, 0.9, 0.8]}
    comparison = qe_ray.compare(table)
    assert comparison.systems["system"].to_pylist() == ["a", "b", "c"]
    assert comparison.tests["difference"].to_pylist() == [pytest.approx(0.1), None, pytest.approx(0.1)]


def test_a_metric_where_lower_is_better_gives_the_mirrored_result(rated):
    table = with_columns(rated, {"errors": pc.negate(rated["qe_score"])})
    with pytest.raises(UserError, match="--lower-is-better errors"):
        qe_ray.compare(table, "errors")
    plain, mirrored = (
        qe_ray.compare(table, baseline="b"),
        qe_ray.compare(table, "errors", baseline="b", lower_is_better="errors"),
    )
    assert mirrored.systems.select(["system", "cluster"]) == plain.systems.select(["system", "cluster"])
    assert mirrored.systems["mean"] == pc.negate(plain.systems["mean"])
    assert mirrored.tests.select(["wins", "losses", "p_value"]) == plain.tests.select(["wins", "losses", "p_value"])
    assert mirrored.against_baseline["verdict"] == plain.against_baseline["verdict"]


def with_faults(count, fault):
    """Of 20 sources, `cheat` has `count` faulty translations, and the better score on all."""
    sources = [f"The train to platform {number} was late again this morning." for number in range(20)]
    german = [f"Der Zug zu Gleis {number} hatte heute Morgen wieder Verspätung." for number in range(20)]
    spanish = ["El tren de esta mañana ha vuelto a llegar con mucho retraso a la estación."] * 20
    faulty = {"empty": [" "] * 20, "copy": sources, "wrong_language": spanish}[fault]
    return {
        "src_text": sources * 2,
        "tgt_text": faulty[:count] + german[count:] + german,
        "tgt_lang": ["de"] * 40,
        "tgt_system": ["cheat"] * 20 + ["honest"] * 20,
        "qe_score": [0.9] * 20 + [0.7] * 20,
    }


@pytest.mark.parametrize("fault", ["empty", "copy", "wrong_language"])
def test_a_system_with_over_a_tenth_of_faulty_rows_is_not_ranked(fault):
    assert qe_ray.compare(with_faults(2, fault)).systems["system"].to_pylist() == ["cheat", "honest"]
    comparison = qe_ray.compare(with_faults(3, fault), baseline="honest")
    honest, cheat = comparison.systems.to_pylist()
    assert (honest["cluster"], cheat["cluster"], cheat["mean"], cheat[fault]) == (1, None, pytest.approx(0.9), 3)
    assert fault in cheat["not_ranked"]
    assert len(comparison.against_baseline) == 0
    allowed = [fault, "wrong_language"]  # a copy is in the wrong language too
    assert qe_ray.compare(with_faults(3, fault), allow=allowed).systems["cluster"].to_pylist() == [1, 2]


def test_every_format_says_why_a_system_is_not_ranked(cli, tmp_path):
    pq.write_table(pa.table(with_faults(20, "copy")), table := tmp_path / "rows.parquet")
    for format in ("text", "csv", "latex", "json"):
        output = cli("compare", table, "--format", format, "--baseline", "honest")[1]
        assert "in 20 of its 20 rows" in output
        assert r"\textbf{0.9" not in output


def test_no_system_is_blamed_for_blank_sources():
    table = with_faults(5, "empty") | {"doc_id": list(range(20)) * 2}
    table["src_text"] = ([""] * 5 + table["src_text"][5:20]) * 2
    assert qe_ray.compare(table).systems["cluster"].to_pylist() == [1, 2]


@pytest.fixture
def two_metrics(rated, tmp_path):
    """A file with two signed columns, whose systems are named after their files."""
    errors = 20 - 20 * rated["qe_score"].to_numpy() + np.random.default_rng(0).normal(0, 2, len(rated))
    systems = [f"out/{name}_1.txt" for name in rated["tgt_system"].to_pylist()]
    table = with_columns(rated, {"errors": errors, "tgt_system": systems})
    signatures = {
        "qe_score": Signature("some/kiwi", "1" * 16, "fast", "fp32", False),
        "errors": Signature("some/counter", "2" * 16, "fast", "fp32", False, lower_is_better=True),
    }
    pq.write_table(table.replace_schema_metadata(signed(table.schema, signatures).metadata), tmp_path / "two.parquet")
    return tmp_path / "two.parquet"


def test_baseline_tests_get_holms_correction_in_each_language_pair(two_metrics):
    tests = qe_ray.compare(two_metrics, baseline="b_1").against_baseline.to_pandas()
    assert set(tests["metric"]) == {"qe_score", "errors"}
    for _, in_pair in tests.groupby("pair"):
        in_pair = in_pair.sort_values("p_value")
        expected = np.minimum(1, np.maximum.accumulate(in_pair["p_value"] * [6, 5, 4, 3, 2, 1]))  # Holm (1979)
        np.testing.assert_allclose(in_pair["p_corrected"], expected)
    assert (tests["verdict"].notna() == (tests["p_corrected"] < 0.05)).all()
    assert ((tests["p_value"] < 0.05) & tests["verdict"].isna()).any()
    assert set(tests.query("system == 'out/d_1.txt'")["verdict"].dropna()) == {"worse"}


def test_the_papers_table(cli, two_metrics):
    means = pq.read_table(two_metrics).to_pandas().groupby(["tgt_lang", "tgt_system"])[["qe_score", "errors"]].mean()
    kiwi, errors = means.loc["de", "out/d_1.txt"]
    rows = list(csv.DictReader(io.StringIO(cli("compare", two_metrics, "--baseline", "a_1", "--format", "csv")[1])))
    assert [row["pair"] for row in rows] == ["en-de"] * 4 + ["en-zh"] * 4
    assert list(rows[3].values())[:5] == ["en-de", "d_1", f"{kiwi:.4f}", f"{errors:.4f}", "worse"]
    assert [row["errors vs baseline"] for row in rows[:4:3]] == ["baseline", "worse"]
    latex = cli("compare", two_metrics, "--baseline", "out/a_1.txt", "--format", "latex")[1].splitlines()
    assert r"System (en-de) & kiwi & errors~$\downarrow$ \\" in latex
    assert rf"d\_1 & {kiwi:.4f}\rlap{{$^*$}} & {errors:.4f}\rlap{{$^*$}} \\" in latex
    assert [line.count("textbf") for line in latex if "(baseline)" in line] == [2, 2]
    with pytest.raises(UserError, match="Choose from: a_1, b_1, c_1, d_1"):
        qe_ray.compare(two_metrics, baseline="e")


def test_the_terminal_gets_the_ranking_alone(cli, rated_file):
    header, *lines = cli("compare", rated_file)[1].splitlines()
    assert (header.split()[3], len(lines)) == ("qe_score", 8)


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("out/base.de out/big.de", "base big"),
        ("base.de out/big.de.gz", "base big"),
        ("runs/base/hyp.de runs/big/hyp.de", "base big"),
        ("a/x.de a/y.de b/x.de", "a/x a/y b/x"),
        ("out/hyp.base out/hyp.big", "hyp.base hyp.big"),
        ("gpt-3.5.txt gpt-3.6.txt", "gpt-3.5 gpt-3.6"),
        ("offline.31 offline.14", "offline.31 offline.14"),
        ("human greedy/beam", "human greedy/beam"),
    ],
)
def test_short_names(names, expected):
    assert list(short_names(names.split()).values()) == expected.split()


def test_a_large_table_gives_the_same_digits_every_time():
    rows = np.arange(300_000)
    table = {"doc_id": rows // 3, "tgt_system": rows % 3, "qe_score": np.random.default_rng(0).random(len(rows))}
    assert qe_ray.compare(pa.table(table)) == qe_ray.compare(pa.table(table))


def test_allowing_copies_also_allows_their_language():
    source = "Our train was late again this morning."
    table = {
        "src": [source] * 2,
        "mt": [source, "Unser Zug kam zu spät."],
        "tgt_system": ["a", "b"],
        "qe_score": [2, 1],
    }
    systems = qe_ray.compare(table, tgt_lang="de", allow="copy").systems
    assert (systems["wrong_language"].to_pylist(), systems["not_ranked"].to_pylist()) == ([1, 0], [None, None])
