"""`score --per-file` on one Ray. tests/cluster has it on several nodes and S3."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import qe_ray
from qe_ray import UserError
from qe_ray.scoring.ray_internals import private_ray
from tests.helpers import Checksum, Length, assert_scored_whole, corpus


@pytest.fixture(scope="module", autouse=True)
def ray():
    with private_ray(cpus=2, gpus=0):
        yield


def save_jsonl(path, table):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in table.to_pylist()))


def test_files_keep_their_structure_and_only_changed_ones_are_scored_again(tmp_path):
    table, folder, out = corpus(300), tmp_path / "corpus", tmp_path / "out"
    save_jsonl(folder / "a.jsonl", table[:100])
    save_jsonl(folder / "deep" / "a.v2.jsonl", table[100:200])
    pq.write_table(table[200:], folder / "b.parquet")
    pq.write_table(table[:0], folder / "empty.parquet")
    model = Checksum(log=tmp_path / "calls")

    def rerun(**options):
        model.log.unlink(missing_ok=True)
        listed = qe_ray.score(folder, out, per_file=True, actors=1, **{"model": model} | options)
        return listed["reused"].to_pylist(), sum(rows for *_, rows in model.calls())

    assert rerun() == ([False] * 4, 270)
    names = ["a", "deep/a.v2", "b", "empty"]
    assert_scored_whole(pa.concat_tables(pq.read_table(out / f"scores/{name}.parquet") for name in names), table)
    assert rerun() == ([True] * 4, 0)

    save_jsonl(folder / "a.jsonl", changed := corpus(305)[205:])
    (notes := out / "scores" / "b.parquet").write_bytes(b"my notes, which are no Parquet")
    with pytest.raises(UserError, match=r"b\.parquet exists and was not written there by qe-ray, or has changed"):
        rerun()
    assert notes.read_bytes() == b"my notes, which are no Parquet"
    notes.unlink()
    assert rerun() == ([False, False, True, True], 5)
    assert_scored_whole(pq.read_table(out / "scores" / "a.parquet"), changed)

    assert rerun(model={"sum": model, "length": Length()}) == ([False] * 4, 0)
    assert len(qe_ray.filter(out / "scores", metric="length", top=1)) == 300


def test_one_large_file_is_shared_by_the_actors(tmp_path):
    pq.write_table(table := corpus(6000), tmp_path / "large.parquet")
    model = Checksum(0.4, tmp_path / "calls")
    qe_ray.score(tmp_path / "large.parquet", tmp_path / "out", model=model, per_file=True, actors=2)
    assert_scored_whole(pq.read_table(tmp_path / "out" / "scores" / "large.parquet"), table)
    assert len({pid for pid, *_ in model.calls()}) == 2
    assert max(rows for *_, rows in model.calls()) < 1000


def test_an_unscorable_row_is_named_or_skipped_and_no_other_file_is_replaced(tmp_path):
    for year in ("2023", "2024"):
        save_jsonl(tmp_path / year / "a.jsonl", corpus(20, NAN=6))
    job = {"output": tmp_path / "out", "model": Checksum(), "per_file": True, "actors": 1}
    with pytest.raises(UserError, match=r"a\.jsonl, line 7 cannot be scored"):
        qe_ray.score(tmp_path / "2023", **job)
    assert not (tmp_path / "out" / "scores").exists()
    qe_ray.score(tmp_path / "2023", on_error="skip", **job)
    assert pq.read_table(tmp_path / "out" / "scores" / "a.parquet")["flags"][6].as_py() == ["unscored"]
    with pytest.raises(UserError, match=r"holds the scores of .*2023"):
        qe_ray.score(tmp_path / "2024", on_error="skip", **job)
    with pytest.raises(UserError, match="is an input"):
        qe_ray.score(tmp_path / "out" / "scores", **job)
    with pytest.raises(UserError, match="takes files"):
        qe_ray.score(corpus(5), **job)


def test_an_input_that_lies_where_its_scores_would_go_is_refused(tmp_path):
    (tmp_path / "scores").mkdir()
    pq.write_table(corpus(3), tmp_path / "scores" / "a.parquet")
    with pytest.raises(UserError, match="is an input of this command"):
        qe_ray.score(tmp_path / "scores", tmp_path, model=Checksum(), per_file=True)
