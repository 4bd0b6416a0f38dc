"""A user's own model that asks for audio. Expected scores follow from the clips' known lengths."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import qe_ray
from qe_ray import UserError
from tests.audio import Pace, embedded, noise
from tests.helpers import Length

TEXTS = ["ab", "abcd", "ab", "ab"]
SECONDS = [1, 1, 0.5, 1]
PACES = [2, 4, 4, 2]


def write_rows(path, rows):
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def table_of_paths(folder, column="audio_path"):
    (folder / "clips").mkdir(parents=True)
    for number, seconds in enumerate(SECONDS):
        (folder / "clips" / f"{number}.wav").write_bytes(noise(seconds))
    rows = [{column: f"clips/{number}.wav", "tgt_text": text} for number, text in enumerate(TEXTS)]
    return write_rows(folder / "rows.jsonl", rows)


def test_embedded_audio_goes_before_a_path_and_is_not_written(tmp_path):
    table = pa.table({"audio": embedded(map(noise, SECONDS)), "audio_path": ["gone.wav"] * 4, "tgt_text": TEXTS})
    pq.write_table(table, tmp_path / "rows.parquet")
    model = Pace(tmp_path / "log")
    scored = qe_ray.score(tmp_path / "rows.parquet", tmp_path / "out", model=model)
    assert scored["qe_score"].to_pylist() == PACES
    assert scored.column_names == ["audio_path", "tgt_text", "qe_score", "flags"]
    assert len(model.logged()) == 3


@pytest.mark.parametrize(
    "cell", [noise, lambda seconds: {"array": np.zeros(int(seconds * 8000)), "sampling_rate": 8000}]
)
def test_audio_in_memory_may_be_bytes_or_samples(cell):
    rows = [{"audio": cell(seconds), "tgt_text": text} for seconds, text in zip(SECONDS, TEXTS, strict=True)]
    assert qe_ray.score(rows, model=Pace())["qe_score"].to_pylist() == PACES


@pytest.mark.parametrize("column", ["audio_path", "audio", "wav"])
def test_a_path_is_relative_to_its_own_table(tmp_path, column):
    tables = [table_of_paths(tmp_path / name, column) for name in "ab"]
    (tmp_path / "b" / "clips" / "0.wav").write_bytes(noise(2))
    scored = qe_ray.score(tables, model=Pace(), columns={"audio_path": "wav"} if column == "wav" else None)
    assert scored["qe_score"].to_pylist() == [*PACES, 1, *PACES[1:]]


def test_the_outputs_paths_still_lead_to_the_clips(tmp_path):
    qe_ray.score(table_of_paths(tmp_path / "corpus"), tmp_path / "out", model=Pace())
    assert qe_ray.score(tmp_path / "out", model={"again": Pace()})["again"].to_pylist() == PACES


def test_a_clip_is_known_by_its_content(tmp_path):
    table, model = table_of_paths(tmp_path), Pace(tmp_path / "log")
    qe_ray.score(table, tmp_path / "out", model=model)
    (tmp_path / "clips" / "1.wav").write_bytes(noise(4))
    assert qe_ray.score(table, tmp_path / "out", model=model)["qe_score"].to_pylist() == [2, 1, 4, 2]
    assert len(model.logged()) == 3 + 1


def test_a_clip_that_changes_during_the_job_is_refused(tmp_path):
    class Meddling(Pace):
        def load(self):
            (tmp_path / "clips" / "2.wav").write_bytes(noise(3))
            return self

    with pytest.raises(UserError, match=r"audio of .*rows.jsonl, line 3 changed"):
        qe_ray.score(table_of_paths(tmp_path), model=Meddling())


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("gone.wav", "gone.wav does not exist"),
        ("clips", "not a regular file"),
        (None, "neither the bytes"),
        ("memory://clip.wav", "neither a path"),
    ],
)
def test_a_row_without_a_clip_is_named_before_any_work(tmp_path, path, cause):
    table, model = table_of_paths(tmp_path), Pace(tmp_path / "log")
    table.write_text(table.read_text() + json.dumps({"audio_path": path, "tgt_text": "x"}))
    with pytest.raises(UserError, match=rf"rows.jsonl, line 5 has no audio: .*{cause}"):
        qe_ray.score(table, model=model)
    assert not model.logged()


def test_missing_and_damaged_clips_can_be_skipped(tmp_path):
    table = table_of_paths(tmp_path)
    (tmp_path / "clips" / "1.wav").write_bytes(b"no sound")
    with pytest.raises(UserError, match=r"line 2 cannot be scored: .* damaged"):
        qe_ray.score(table, model=Pace())
    (tmp_path / "clips" / "2.wav").unlink()
    scored = qe_ray.score(table, model=Pace(), on_error="skip")
    assert scored["qe_score"].to_pylist() == [2, None, None, 2]
    assert scored["flags"].to_pylist() == [[], ["unscored"], ["unscored"], []]


def test_a_model_on_text_opens_no_clip():
    rows = [{"audio_path": "gone.wav", "src_text": "a", "tgt_text": "abc"}]
    assert qe_ray.score(rows, model=Length())["qe_score"].to_pylist() == [3]
    with pytest.raises(UserError, match="has no column audio"):
        qe_ray.score([{"tgt_text": "abc"}], model=Pace())


def test_the_scoring_actor_takes_audio():
    batch = pa.table({"audio": embedded(map(noise, SECONDS)), "tgt_text": TEXTS})
    assert qe_ray.ScoringActor(Pace())(batch)["qe_score"].to_pylist() == PACES


def test_run_needs_no_transcript_and_gives_each_chosen_row_its_clip(tmp_path, dev_rows):
    seconds = [0.1 + 0.01 * number for number in range(len(dev_rows))]
    rows = pa.Table.from_pylist(dev_rows).drop_columns("src_text").append_column("audio", embedded(map(noise, seconds)))
    is_german = np.array([row["tgt_lang"] == "de" for row in dev_rows])
    result = qe_ray.run(output=tmp_path, train=rows, test=rows.filter(is_german).slice(0, 8), model=Pace())
    expected = np.array([len(row["tgt_text"]) for row in dev_rows]) / seconds
    np.testing.assert_allclose(pq.read_table(tmp_path / "train.parquet")["qe_score"], expected[is_german])
    assert len(result.submission) == 8


def test_on_ray_the_drivers_disk_holds_only_a_few_clips(tmp_path):
    seconds = 2 + np.arange(80) / 100
    table = pa.table({"audio": embedded(map(noise, seconds)), "tgt_text": ["abc"] * 80})
    model = Pace(tmp_path / "log", watched=tmp_path / "out", bytes_per_second=500)  # two clips a unit
    scored = qe_ray.score(table, tmp_path / "out", model=model, actors=1)
    np.testing.assert_allclose(scored["qe_score"], 3 / seconds)
    assert len(model.logged()) == 80
    assert 0 < max(model.logged()) < table.nbytes / 3
