import json

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from scipy import stats

import qe_ray
from qe_ray import UserError
from qe_ray.tables.columns import with_columns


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
    found = qe_ray.compare(table).systems.to_pydict()
    assert (found["system"], found["cluster"], found["pair"]) == (list(scores), [1, 1, 2], ["all"] * 3)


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
    assert qe_ray.compare(gapped) == qe_ray.compare(rated[1:])
