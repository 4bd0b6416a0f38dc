import json

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import qe_ray
from qe_ray import UserError
from qe_ray.options import ReadOptions
from qe_ray.signature import Signature
from qe_ray.tables.inputs import Input
from qe_ray.tables.loaded import LoadedTable
from qe_ray.tables.metrics import chosen_metrics
from qe_ray.tables.parquet import signed

RATED = {"tgt_system": ["alpha", "beta"] * 3, "doc_id": [0, 0, 1, 1, 2, 2], "score": [90, 50, 89, 49, 88, 48]}
BY_SYSTEM = "beta\t0.50\nbeta\t0.49\nbeta\t0.48\nrefA\t1\nalpha\t0.90\nalpha\t0.89\nalpha\t0.88\n"


def read(table, metrics, **options):
    loaded = LoadedTable.read(Input.of(table, ReadOptions()), metrics, **options)
    return {metric.name: metric.values.tolist() for metric in loaded.metrics}


@pytest.fixture
def seg_score(tmp_path):
    (file := tmp_path / "kiwi.seg.score").write_text(BY_SYSTEM)
    return file


def test_scores_by_system_are_matched_by_name(seg_score):
    expected = [0.9, 0.5, 0.89, 0.49, 0.88, 0.48]
    assert read(RATED, seg_score) == {"kiwi": expected}
    assert read(RATED | {"tgt_system": ["out/alpha.txt", "out/beta.txt"] * 3}, f"k={seg_score}") == {"k": expected}
    assert qe_ray.filter(RATED, metric=seg_score, min_score=0.6)["tgt_system"].to_pylist() == ["alpha"] * 3


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"tgt_system": ["alpha", "gamma"] * 3}, "no scores for the system gamma"),
        ({"tgt_system": ["alpha"] * 4 + ["beta"] * 2}, "3 scores for alpha, but .* 4 rows"),
        ({"doc_id": [0, 1, 1, 0, 2, 2]}, "different orders"),
    ],
)
def test_scores_by_system_that_do_not_fit_are_refused(seg_score, change, message):
    with pytest.raises(UserError, match=message):
        read(RATED | change, seg_score)


def test_a_field_inside_a_column_and_a_renamed_column(tmp_path):
    rows = [
        {"metrics": {"kiwi": 0.4, "x": {"xl": 1}}, "a=b": 3, "c.d": 5},
        {"metrics": {"kiwi": 0.7}, "a=b": 4, "c.d": 6},
    ]
    (file := tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    assert read(file, ["metrics.kiwi", "k=metrics.kiwi", "a=b", "e=c.d"]) == {
        "metrics.kiwi": [0.4, 0.7],
        "k": [0.4, 0.7],
        "a=b": [3, 4],
        "e": [5, 6],
    }
    np.testing.assert_equal(read(file, "metrics.x.xl", allow_null=True), {"metrics.x.xl": [1, np.nan]})
    assert qe_ray.filter(file, metric="metrics.kiwi", min_score=0.5)["a=b"].to_pylist() == [4]
    with pytest.raises(UserError, match=r"metrics\.kiwi, metrics\.x"):
        read(file, "metrics.comet")
    with pytest.raises(UserError, match="does not exist"):
        read(file, "k=scores.txt")


def test_the_signed_columns_are_the_default(tmp_path):
    table = pa.table({"doc_id": [1, 1], "qe_score": [0.0, 0], "kiwi": [0.9, 0.1], "metricx": [9.0, 1]})
    signatures = {
        name: Signature(name, name, "fast", "fp32", False, lower_is_better=name == "metricx")
        for name in ("kiwi", "metricx")
    }
    pq.write_table(table.cast(signed(table.schema, signatures)), file := tmp_path / "scores.parquet")
    assert chosen_metrics(None, Input.of(file, ReadOptions())) == ["kiwi", "metricx"]
    assert chosen_metrics(None, Input.of(table, ReadOptions())) == ["qe_score"]
    with pytest.raises(UserError, match="several models: kiwi, metricx"):
        qe_ray.rerank(file)
    assert qe_ray.rerank(file, metric="errors=metricx")["metricx"].to_pylist() == [1]


def test_a_file_of_scores_behind_a_url_can_be_named(tmp_path):
    with fsspec.open(url := f"memory://{tmp_path.name}/scores.txt", "w") as file:
        file.write("0.1\n0.9\n")
    assert qe_ray.filter({"id": ["low", "high"]}, metric=f"kiwi={url}", top=0.5)["id"].to_pylist() == ["high"]
