import logging

import pyarrow.parquet as pq
import pytest

import qe_ray
from qe_ray import UserError
from qe_ray.options import ReadOptions
from qe_ray.signature import Signature
from qe_ray.tables.folders import table_files
from qe_ray.tables.inputs import Input
from qe_ray.tables.readers.formats import READERS
from tests.tables.files import TEXTS, pairs, read, save, values

MODEL_KEY = Signature("model", "0" * 32, "fast", "fp32", False).key


def test_a_folder_gives_its_files_of_every_readable_kind_but_plain_text(tmp_path, caplog):
    caplog.set_level("INFO")
    for number, suffix in enumerate(READERS):
        (tmp_path / f"part-{number}{suffix}").touch()
    assert [file.suffix for file in table_files(tmp_path)] == [suffix for suffix in READERS if suffix != ".txt"]
    assert "Passed over 1 .txt file" in caplog.text


@pytest.mark.parametrize(
    ("name", "text"), [("a.jsonl", ""), ("a.json", "[]"), ("a.tmx", "<tmx/>"), ("a.csv", "src,mt\n")]
)
def test_a_file_without_rows_gives_one_empty_batch_when_read_by_itself(tmp_path, name, text):
    save(tmp_path / name, text)
    ((_, file),) = Input.of(tmp_path, ReadOptions()).each_file()
    assert [batch.to_pydict() for batch in file.batches(TEXTS)] == [{"src_text": [], "tgt_text": []}]
    with pytest.raises(UserError, match="has no rows"):
        read(tmp_path)


def test_the_suggested_glob_picks_one_split(rated, tmp_path):
    for name in ("train", "train-00001", "train_synthetic-00000"):
        pq.write_table(rated, tmp_path / f"{name}.parquet")
    with pytest.raises(UserError, match="mixes the splits") as refusal:
        table_files(tmp_path)
    suggested = table_files(tmp_path / str(refusal.value).split("'")[-2])
    assert [file.name for file in suggested] == ["train-00001.parquet", "train.parquet"]


def shard(number):
    return f'{{"src": "source {number}", "mt": "{number}"}}\n'


def test_a_folder_is_read_whole_in_natural_order_and_summed_up(tmp_path, caplog):
    names = ["part-1.json", "part-2.jsonl", "part-10.jsonl", "year-9/part-2.jsonl", "year-10/part-1.jsonl.gz"]
    for number, name in enumerate(names):
        save(tmp_path / name, shard(number))
    for name in (".cache/a.jsonl", "_temporary/a.jsonl", "dataset_info.json", "README.txt"):
        save(tmp_path / name, "no table")
    (tmp_path / "year-9" / "loop").symlink_to(tmp_path)
    with caplog.at_level(logging.INFO, "qe_ray"):
        assert values(read(tmp_path), "tgt_text") == list("01234")
    assert caplog.messages == [f"Read 5 files from {tmp_path / names[0]} to {tmp_path / names[-1]}: 5 rows"]
    assert values(read(tmp_path / "part-*"), "tgt_text") == list("012")


@pytest.mark.parametrize("mark", [".qe-ray-files", f"parts/{MODEL_KEY}/part-0.parquet"])
def test_our_own_output_folder_gives_only_its_tables(tmp_path, mark):
    for name in (mark, "run.json", "calibration.json"):
        save(tmp_path / "out" / name, "{}")
    save(tmp_path / "out" / "scores.jsonl", shard(1))
    assert pairs(tmp_path / "out") == pairs(tmp_path) == [("source 1", "1")]
    save(tmp_path / "input.jsonl", shard(2))
    assert pairs(tmp_path) == [("source 2", "2")]


@pytest.mark.parametrize(
    ("names", "message"),
    [(["train/a.jsonl", "test/a.jsonl"], "mixes the splits"), (["a.jsonl", "a.jsonl.gz"], "saved twice")],
)
def test_a_folder_that_would_be_misread_is_refused_with_a_glob_that_works(tmp_path, names, message):
    for name in names:
        save(tmp_path / name, shard(1))
    with pytest.raises(UserError, match=message) as refusal:
        read(tmp_path)
    assert len(read(tmp_path / str(refusal.value).split("'")[-2])) == 1


def test_partition_folders_give_their_column_back(rated, tmp_path):
    pq.write_to_dataset(rated, tmp_path, partition_cols=["tgt_lang"])
    assert qe_ray.evaluate(tmp_path)["tau_b"].to_pylist() == pytest.approx(qe_ray.evaluate(rated)["tau_b"].to_pylist())
