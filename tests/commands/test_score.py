"""`score` with the COMET stand-ins. The job behind it is tested in tests/scoring."""

import json

import pyarrow as pa
import pytest

import qe_ray
from benchmarks.stand_ins import build_plain
from qe_ray import UserError
from qe_ray.tables.columns import with_columns


@pytest.fixture
def rated(rated):
    return rated.drop_columns("qe_score")


def test_references_count_only_when_asked_for(small_encoder, rated, tmp_path):
    table = with_columns(rated[:6], {"ref_text": list("abcdef")})
    optional, needed = (build_plain(tmp_path / family, small_encoder, family) for family in ("xcomet", "comet-da"))
    without = qe_ray.score(table, tmp_path / "out", model=optional)
    with_reference = qe_ray.score(table, tmp_path / "out", model=optional, use_reference=True)
    assert without["qe_score"] == qe_ray.score(rated[:6], model=optional)["qe_score"] != with_reference["qe_score"]
    assert len(list((tmp_path / "out" / "parts").iterdir())) == 2
    other = qe_ray.score(
        with_columns(table, {"ref_text": list("uvwxyz")}), tmp_path / "out", model=optional, use_reference=True
    )
    assert other["qe_score"] != with_reference["qe_score"]
    with pytest.raises(UserError, match="no column ref_text"):
        qe_ray.score(rated, model=needed)


def test_error_spans_index_the_translation(small_encoder, sample, tmp_path):
    table = pa.Table.from_pylist([json.loads(line) for line in (sample / "dev.jsonl").read_text("utf-8").splitlines()])
    table = with_columns(table, {"tgt_text": [f"👩‍👧 ﬁ {text}" for text in table["tgt_text"].to_pylist()]})
    models = [build_plain(tmp_path / str(seed), small_encoder, "xcomet", seed) for seed in range(4)]
    rows = [row for model in models for row in qe_ray.score(table, model=model).to_pylist()]
    spans = [(row["tgt_text"], span) for row in rows for span in row["error_spans"]]
    assert len(spans) > 100
    assert all(text[span["start"] : span["end"]] == span["text"] for text, span in spans)
    assert all(0 <= row["mqm_score"] <= 1 for row in rows)
