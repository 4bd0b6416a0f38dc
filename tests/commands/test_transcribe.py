"""whisper-tiny on synthesised speech. The oracle is transformers' own pipeline."""

import difflib
import json
import os
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import qe_ray
from benchmarks.spoken import RATE, sound_file, spoken
from qe_ray import UserError
from qe_ray.models.whisper import WhisperModel
from qe_ray.options import ModelOptions
from tests.audio import Pace, embedded
from tests.helpers import Checksum

TINY = "openai/whisper-tiny"

pytestmark = pytest.mark.skipif(not (shutil.which("espeak-ng") or os.environ.get("CI")), reason="needs espeak-ng")


@pytest.fixture(scope="module")
def sentences(sample):
    rows = map(json.loads, (sample / "train.jsonl").read_text("utf-8").splitlines())
    return list(dict.fromkeys(row["src_text"] for row in rows))


def pipeline_of(model):
    import transformers

    recogniser = transformers.pipeline("automatic-speech-recognition", str(model), device="cpu", dtype="float32")

    def transcript(clip, language, beams, **options):
        settings = {"language": language, "task": "transcribe", "num_beams": beams}
        return recogniser(qe_ray.read_audio(clip), generate_kwargs=settings, **options)["text"].strip()

    return transcript


@pytest.fixture(scope="module")
def pipeline():
    return pipeline_of(TINY)


def transcribed(clips, languages="en", **options):
    languages = [languages] * len(clips) if isinstance(languages, str) else languages
    return qe_ray.transcribe({"audio": clips, "src_lang": languages}, **{"model": TINY} | options).to_pydict()


@pytest.mark.parametrize("beams", [1, 5])
def test_transcripts_equal_the_pipelines(pipeline, sentences, beams):
    stereo = np.outer(spoken(sentences[1], rate=44100), [1, 0.5])
    german = sound_file(spoken("Guten Morgen, wie geht es Ihnen heute?", "de"), kind="FLAC")
    clips = [sound_file(spoken(sentences[0])), sound_file(stereo, 44100, "MP3"), german]
    expected = [pipeline(clip, language, beams) for clip, language in zip(clips, ["en", None, "de"], strict=True)]
    assert transcribed(clips, ["en_US", None, "German"], beams=beams)["src_text"] == expected
    assert "bakery" in expected[0]


def test_trained_weights_in_the_layout_of_large_v3(tmp_path):
    from benchmarks.whisper_stand_in import build_from_tiny

    model, clip = build_from_tiny(tmp_path), sound_file(spoken("Good morning."))
    assert not (model / "model.safetensors").exists()  # it is in shards
    english, cantonese = transcribed([clip, clip], ["en", "yue"], model=model, beams=1)["src_text"]
    assert english == "Good morning."
    assert cantonese == pipeline_of(model)(clip, "yue", 1)


def test_random_weights_in_the_layout_of_large_v3_turbo(tmp_path, sentences):
    """Its choices between tokens are close, so a small fault in the network or the search changes the text."""
    from benchmarks.whisper_stand_in import build_random

    model = build_random(tmp_path, width=128)
    pipeline = pipeline_of(model)
    short, long = sound_file(spoken(sentences[0])), sound_file(np.concatenate(list(map(spoken, sentences[:6]))))
    expected = [pipeline(short, None, 3), pipeline(long, "de", 3, return_timestamps=True)]
    assert transcribed([short, long], [None, "de"], model=model, beams=3)["src_text"] == expected
    assert all(expected)
    assert expected[0] != pipeline(sound_file(spoken(sentences[1])), None, 3)  # it does listen


def test_the_language_is_passed_on():
    clip = sound_file(spoken("Good morning, everybody."))
    english, russian = transcribed([clip, clip], ["en", "ru"], beams=1)["src_text"]
    assert english.isascii()
    assert not russian.isascii()


def test_a_long_clip_is_transcribed_whole(pipeline, sentences):
    speech = np.concatenate([spoken(sentence) for sentence in sentences[:6]])
    assert len(speech) > 32 * RATE
    after_a_pause = np.concatenate([np.zeros(61 * RATE), spoken("Thank you for coming.")])
    whole, late = transcribed([sound_file(speech), sound_file(after_a_pause)], beams=2)["src_text"]
    assert whole == pipeline(sound_file(speech), "en", 2, return_timestamps=True)
    assert whole.split()[-1] == sentences[5].split()[-1]
    assert late.startswith("Thank you for")


def test_a_clip_without_speech_never_becomes_text(sentences):
    times = np.arange(5 * RATE) / RATE
    hiss, tone = np.random.default_rng(0).normal(size=len(times)), 0.3 * np.sin(2 * np.pi * 440 * times)
    click, beeps = 0.2 * hiss * (abs(times - 2) < 0.006), tone * (times % 1 < 0.3)
    silent = [np.zeros(0), 0 * hiss, 1e-4 * hiss, 0.2 * hiss, np.tile(0.003 * hiss, 8), tone, click, beeps]
    faint = 0.003 * spoken(sentences[0])
    rows = transcribed([sound_file(samples) for samples in (*silent, faint)])
    assert rows["src_text"][:-1] == [""] * len(silent)
    assert rows["transcript_flags"] == [*[["no_speech"]] * 6, ["discarded"], ["discarded"], []]
    assert "bakery" in rows["src_text"][-1]


def test_a_long_clip_is_flagged_where_a_windows_text_is_left_out(sentences):
    times = np.arange(30 * RATE) / RATE
    beeps = 0.3 * np.sin(2 * np.pi * 440 * times) * (times % 1 < 0.3)
    rows = transcribed([sound_file(np.concatenate([beeps, spoken(sentences[0])]))], beams=1)
    assert "bakery" in rows["src_text"][0]
    assert rows["transcript_flags"] == [["discarded"]]


def test_missing_and_damaged_clips_are_named_or_flagged(tmp_path, cli):
    clip = sound_file(spoken("Thank you for coming."))
    (tmp_path / "whole.wav").write_bytes(clip)
    (tmp_path / "cut.wav").write_bytes(clip[:9000])
    (table := tmp_path / "clips.csv").write_text("id,audio_path\n1,whole.wav\n2,cut.wav\n3,late.wav\n")
    command = ("transcribe", table, "--model", TINY, "--src-lang", "en", "--beams", 1, "-o", tmp_path / "out")
    code, _, errors = cli(*command)
    assert code == 2
    assert "clips.csv, line 4 has no audio" in errors

    code, _, errors = cli(*command, "--on-error", "skip")
    rows = pq.read_table(tmp_path / "out" / "transcribed.parquet").to_pydict()
    assert code == 0
    assert rows["src_text"] == ["Thank you for coming.", None, None]
    assert rows["transcript_flags"] == [[], ["unreadable"], ["unreadable"]]

    (tmp_path / "late.wav").write_bytes(clip)
    code, _, errors = cli(*command)
    assert code == 2
    assert "2 distinct clips, 1 of them already transcribed" in errors
    assert "clips.csv, line 3 cannot be transcribed: the clip is cut short" in errors


def test_transcribe_then_run_gives_a_submission(tmp_path, cli, dev_rows):
    rows = pa.Table.from_pylist(dev_rows[:24])
    clips = {text: sound_file(spoken(text)) for text in set(rows["src_text"].to_pylist())}
    audio = embedded(clips[text] for text in rows["src_text"].to_pylist())
    pq.write_table(rows.append_column("audio", audio), tmp_path / "dev.parquet")
    code, _, errors = cli("transcribe", tmp_path / "dev.parquet", "--model", TINY, "--beams", 1, "-o", tmp_path / "asr")
    assert code == 0
    assert f"24 rows, {len(clips)} distinct clips" in errors
    written = pq.read_table(path := tmp_path / "asr" / "transcribed.parquet")
    assert "audio" not in written.column_names
    assert written["src_text_original"].to_pylist() == rows["src_text"].to_pylist()
    for row in written.to_pylist():
        assert difflib.get_close_matches(row["src_text"], clips, 1) == [row["src_text_original"]]
    result = qe_ray.run(output=tmp_path / "run", train=path, test=tmp_path / "asr", model=Checksum())
    assert len(result.submission) == 24


@pytest.mark.parametrize("column", ["audio_path", "audio"])
def test_the_outputs_paths_still_lead_to_the_clips(tmp_path, monkeypatch, column):
    monkeypatch.chdir(tmp_path)
    for name, seconds in (("a", 1), ("b", 2)):
        (tmp_path / name).mkdir()
        (tmp_path / name / "clip.wav").write_bytes(sound_file(np.zeros(seconds * RATE)))
        (tmp_path / name / "rows.csv").write_text(f"{column},tgt_text\nclip.wav,abcd\n")
    qe_ray.transcribe(["a/rows.csv", "b/rows.csv"], "out", model=TINY)
    assert qe_ray.score("out", model=Pace())["qe_score"].to_pylist() == [4, 2]


def test_a_fetched_and_fine_tuned_whisper_transcribes(tmp_path):
    qe_ray.fetch(output=tmp_path, model=TINY)
    settings = tmp_path / "model" / "generation_config.json"
    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"eos_token_id": [50257]}))  # as after training
    clips = [sound_file(spoken("Thank you for coming."))]
    assert transcribed(clips, model=tmp_path, beams=1)["src_text"] == ["Thank you for coming."]


def test_a_metrics_folder_is_no_whisper(model):
    with pytest.raises(UserError, match="is not a Whisper model"):
        qe_ray.transcribe({"audio": [sound_file(np.zeros(RATE))]}, model=model)


def test_no_earlier_column_is_lost():
    rows = {"audio": [sound_file(np.zeros(RATE))], "src_text": ["a"], "src_text_original": ["b"]}
    (row,) = qe_ray.transcribe(rows | {"transcript_flags": ["c"], "audio_path": ["1.wav"]}, model=TINY).to_pylist()
    assert row["audio_path"] == "1.wav"
    assert [row[name] for name in ("src_text", "src_text_original", "src_text_original_original")] == ["", "b", "a"]
    assert row["transcript_flags_original"] == "c"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"src_lang": "zu"}, "the table, row 1: .* does not know the language zu"),
        ({"beams": 0}, "--beams must be"),
        ({"precision": "int8"}, "does not run in int8"),
        ({"model": "google/flan-t5-small"}, "is not a Whisper model"),
    ],
)
def test_what_cannot_work_is_refused(options, message):
    with pytest.raises(UserError, match=message):
        qe_ray.transcribe({"audio": [sound_file(np.zeros(RATE))]}, **{"model": TINY} | options)


def test_features_of_another_whisper_are_refused(tmp_path):
    for name, file in WhisperModel(TINY, ModelOptions(), beams=1).files.items():
        shutil.copyfile(file, tmp_path / name)
    (tmp_path / "preprocessor_config.json").write_text('{"feature_size": 128}')
    with pytest.raises(UserError, match="does not give the 80 mel bins"):
        qe_ray.transcribe({"audio": [sound_file(np.zeros(RATE))]}, model=tmp_path)
