"""Files that must not be mistaken for each other."""

import shutil
from dataclasses import replace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import qe_ray
from qe_ray import UserError
from qe_ray.signature import Signature
from qe_ray.tables.parquet import signed, stored_signatures
from tests.tables.files import read, values

SIGNATURE = Signature("model", "0" * 32, "fast", "fp32", False)


@pytest.mark.parametrize(
    ("command", "option"), [("evaluate", "--report"), ("compare", "--report"), ("calibrate", "-o")]
)
def test_a_table_is_never_replaced_by_a_page_or_a_calibration(cli, rated_file, tmp_path, command, option):
    shard = shutil.copy(rated_file, tmp_path / "first.parquet")
    code, _, errors = cli(command, option, shard, rated_file)
    assert (code, shard.read_bytes()) == (2, rated_file.read_bytes())
    assert "named like a table" in errors


def test_pooled_scores_get_only_a_signature_that_is_true_of_all(rated, tmp_path):
    def pooled(other):
        for name, signature in (("a", SIGNATURE), ("b", other)):
            pq.write_table(
                rated.cast(signed(rated.schema, {"qe_score": signature} if signature else {})),
                tmp_path / f"{name}.parquet",
            )
        return stored_signatures(qe_ray.rerank(tmp_path).schema, "").get("qe_score")

    assert pooled(SIGNATURE) == SIGNATURE
    assert pooled(None) is None
    assert pooled(replace(SIGNATURE, precision="bf16")).precision == "bf16+fp32"
    for change in ({"reference": True}, {"identity": "1" * 32}):
        with pytest.raises(UserError, match="mixes the scores"):
            pooled(replace(SIGNATURE, **change))


def test_a_whole_number_is_one_doc_id_however_it_was_saved(rated, tmp_path):
    frame = rated.to_pandas().assign(doc_id=lambda rows: rows["doc_id"].str[3:].astype(int))
    frame[0::2].to_csv(tmp_path / "a.csv", index=False)
    frame[1::2].astype({"doc_id": float}).to_csv(tmp_path / "b.csv", index=False)
    assert qe_ray.evaluate(tmp_path)["tau_b"].to_pylist() == pytest.approx(qe_ray.evaluate(frame)["tau_b"].to_pylist())


def test_one_group_gets_no_interval(rated):
    row = qe_ray.evaluate(rated[:4]).to_pylist()[0]
    assert row["tau_b"] is not None
    assert row["tau_b_interval"] is None


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (pa.array([2**64 - 1], pa.uint64()), pa.array([-1]), [str(2**64 - 1), "-1"]),
        (pa.array([2**53 + 1]), pa.array([0.5]), [str(2**53 + 1), "0.5"]),
        (pa.array([2**24 + 1], pa.int32()), pa.array([0.5], pa.float32()), [2**24 + 1, 0.5]),
        (pa.array([7], pa.uint64()), pa.array([-1]), [7, -1]),
        (pa.array([7]), pa.array([0.5]), [7, 0.5]),
    ],
)
def test_no_number_changes_when_shards_differ_in_type(tmp_path, first, second, expected):
    shards = [tmp_path / "a.parquet", tmp_path / "b.parquet"]
    for path, ids in zip(shards, (first, second), strict=True):
        pq.write_table(pa.table({"id": ids, "qe_score": [1.0]}), path)
    assert values(read(shards), "id") == values(read(shards[::-1]), "id")[::-1] == expected
    assert qe_ray.filter(shards, min_score=0)["id"].to_pylist() == expected
