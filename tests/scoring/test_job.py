"""The job's bookkeeping, which is the same in the driver and on Ray."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xxhash

import qe_ray
from benchmarks.stand_ins import build_plain
from qe_ray import UserError
from qe_ray.scoring.keys import pair_keys
from qe_ray.tables.locations import Location
from qe_ray.tables.output_folder import OutputFolder
from tests.helpers import BreakingDevice, Checksum, assert_scored_whole, corpus, qe_ray_on_small_disk, qe_ray_process


@pytest.fixture
def job(tmp_path):
    engine = Checksum(log=tmp_path / "calls")

    def score(table, **options):
        engine.log.unlink(missing_ok=True)
        found = qe_ray.score(table, tmp_path / "out", **{"model": engine} | options)
        return found, sum(rows for *_, rows in engine.calls())

    return score


def test_key_is_stable_and_unambiguous():
    assert pair_keys(pa.table({"a": ["é"], "b": [""]})) == xxhash.xxh3_128_digest("2:é:0:".encode())
    keys = pair_keys(pa.table({"a": ["a", "a:1:b"], "b": ["b:1:c", "c"]}))
    assert keys[:16] != keys[16:]


def test_each_distinct_pair_is_scored_once_and_then_reused(job):
    table = corpus(40_000)
    found, scored = job(table)
    assert_scored_whole(found, table)
    assert scored == 36_000
    longer = corpus(40_010)[::-1]
    found, scored = job(longer)
    assert_scored_whole(found, longer)
    assert scored == 9


def test_other_model_or_precision_reuses_nothing(model, other_model, tmp_path, caplog):
    caplog.set_level("INFO", "qe_ray")
    for options in ({}, {}, {"precision": "bf16"}, {"model": other_model}):
        qe_ray.score(corpus(10), tmp_path, **{"model": model} | options)
    assert re.findall(r"(\d) of them already scored", caplog.text) == ["0", "9", "0", "0"]


@pytest.mark.parametrize("damage", [lambda whole: whole[:-9], lambda whole: whole[:200] + b"\xff" * 8 + whole[208:]])
def test_damaged_part_is_scored_again(job, tmp_path, damage):
    job(table := corpus(100))
    (part,) = (tmp_path / "out").glob("parts/*/*.parquet")
    part.write_bytes(damage(part.read_bytes()))
    found, scored = job(table)
    assert_scored_whole(found, table)
    assert scored == 90


def test_flags_and_columns(model, tmp_path):
    table = pa.table({"src": ["a", " ", "same", "a", "b"], "mt": [None, "b", "same ", "x" * 600, "c"]})
    found = qe_ray.score(table, model=model)
    assert found.column_names == ["src_text", "tgt_text", "qe_score", "flags"]
    assert found["flags"].to_pylist() == [["empty"], ["empty"], ["copy"], ["truncated"], []]
    assert found["qe_score"][0].as_py() == pytest.approx(qe_ray.Scorer(model).score(["a"], [""])[0], abs=1e-5)
    stored = json.loads(found.schema.metadata[b"qe_ray"])
    signature = stored["signatures"]["qe_score"]
    assert (stored["format"], signature["engine"], len(signature["identity"])) == (2, "fast", 32)


def test_keep_trims_the_output(job):
    assert job(corpus(5), keep=["ID"])[0].column_names == ["ID", "qe_score", "flags"]
    with pytest.raises(UserError, match="no column absent"):
        job(corpus(5), keep=["absent"])


@pytest.mark.parametrize(("sabotage", "reason"), [("NAN", "not finite"), ("RAISE", "ValueError: sabotage")])
def test_unscorable_row_is_named_or_skipped(job, sabotage, reason, caplog):
    caplog.set_level("INFO", "qe_ray")
    table = corpus(100, **{sabotage: 41})
    with pytest.raises(UserError, match=f"row 42 cannot be scored: .*{reason}"):
        job(table)
    found, scored = job(table, on_error="skip")
    assert re.search(f"row 42 cannot be scored: .*{reason}", caplog.text)
    assert scored == 2  # that row, and a good one to test the model: the others were kept
    assert (found["qe_score"][41].as_py(), found["flags"][41].as_py()) == (None, ["unscored"])
    others = np.arange(100) != 41
    assert_scored_whole(found.filter(others), table.filter(others))


def test_engine_that_always_fails_is_not_skipped_over(job):
    with pytest.raises(UserError, match="fails on row after row"):
        job(pa.table({"src": list(map(str, range(99))), "mt": ["RAISE"] * 99}), on_error="skip")


def test_broken_device_is_not_blamed_on_the_rows(tmp_path):
    model = BreakingDevice()
    model.bytes_per_second = 1000  # several units
    with pytest.raises(UserError, match=r"known to be good.*CUDA error.*not in your rows"):
        qe_ray.score(corpus(300), tmp_path, model=model, on_error="skip")
    assert list(tmp_path.glob("parts/*/part-*"))


@pytest.mark.parametrize("content", ["", "[]", '{"score": 7}', '{"score": [null]}'])
def test_damaged_ledger_is_named(job, tmp_path, content):
    job(corpus(5))
    (tmp_path / "out" / ".qe-ray-files").write_text(content)
    with pytest.raises(UserError, match=r"\.qe-ray-files, which lists .* is damaged"):
        job(corpus(5))


def test_the_manuals_own_model_runs_and_is_not_reused_once_edited(tmp_path):
    manual = (Path(__file__).parents[2] / "docs" / "own-model.md").read_text()
    code = re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1]
    arguments = re.search(r"^qe-ray (score .*)", manual, re.MULTILINE)[1].split()
    pq.write_table(pa.table({"src": ["7 of 12", "Hello"], "mt": ["7 von 21", "Hallo"]}), tmp_path / "rows.parquet")
    for program, scores in ((code, [0.5, 1]), (code.replace("1 - ", "10 - "), [9.5, 10])):
        (tmp_path / "my_metrics.py").write_text(program)
        assert qe_ray_process(*arguments, cwd=tmp_path).returncode == 0
        rows = pq.read_table(tmp_path / "out" / "scores.parquet").to_pydict()
        assert (rows["qe_score"], rows["lost"]) == (scores, [["12"], []])


def test_full_disk_is_named_and_finished_work_stays(job, tmp_path):
    """The disk has room for one copy of the rows, which the job parks there, but not for the result as well."""
    noise = np.random.default_rng(0)
    table = corpus(100).append_column("noise", [[noise.bytes(10_000) for _ in range(100)]])
    pq.write_table(table, rows := tmp_path / "rows.parquet")
    (out := tmp_path / "out").mkdir()
    done = qe_ray_on_small_disk(out, "1500k", "score", rows, "--model", "tests.helpers:Checksum", "-o", out)
    assert done.returncode == 2
    assert re.search(r"The disk is full at .*scores\.parquet.*Finished work is kept", done.stderr)
    assert [path.name for path in out.iterdir() if path.name[0] != "." or "unfinished" in path.name] == ["parts"]
    found, scored = job(table)
    assert_scored_whole(found, table)
    assert scored == 0


def test_unwritable_target_is_named_before_scoring(job, tmp_path):
    (tmp_path / "out").write_text("a file")
    with pytest.raises(UserError, match=r"Cannot write .*out"):
        job(corpus(5))
    assert not (tmp_path / "calls").exists()


def test_second_job_on_a_folder_is_turned_away(job, tmp_path):
    with OutputFolder(Location.of(tmp_path / "out"), "score", []).held(), pytest.raises(UserError, match="Another job"):
        job(corpus(5))
    assert job(corpus(5))[1] == 5


def test_help_and_cached_rerun_import_nothing_heavy(model, tmp_path):
    pq.write_table(corpus(10), tmp_path / "in.parquet")
    qe_ray.score(tmp_path / "in.parquet", tmp_path / "out", model=model, device="cpu")
    rerun = [
        "score",
        tmp_path / "in.parquet",
        "-o",
        tmp_path / "out",
        "--model",
        model,
        "--device",
        "cpu",
        "--actors",
        "2",
    ]
    for arguments in (["--help"], rerun):
        done = subprocess.run(
            [sys.executable, "-X", "importtime", "-m", "qe_ray", *arguments], capture_output=True, text=True, check=True
        )
        imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
        assert "qe_ray.cli" in imported
        assert not imported & {"torch", "ray", "numba"}


def test_a_blank_reference_is_flagged_only_when_it_is_read(model, small_encoder, tmp_path):
    rows = {"src_text": ["a", "b"], "tgt_text": ["c", "d"], "ref_text": ["e", None]}
    models = (build_plain(tmp_path, small_encoder, "comet-da"), model)
    scored = [qe_ray.score(rows, model=each) for each in models]
    assert [table["flags"].to_pylist() for table in scored] == [[[], ["empty"]], [[], []]]
    assert [len(qe_ray.filter(table, top=1)) for table in scored] == [1, 2]


def test_an_error_says_that_finished_work_is_kept_only_if_some_is(tmp_path):
    def message(table, output):
        with pytest.raises(UserError, match="cannot be scored") as refusal:
            qe_ray.score(table, output, model=Checksum())
        return str(refusal.value)

    assert f"Finished work is kept in {tmp_path}/a/parts" in message(corpus(5, NAN=4), tmp_path / "a")
    assert "kept" not in message(corpus(5, NAN=4), None)
    assert "is kept" not in message(corpus(1, NAN=0), tmp_path / "b")
