"""The whole path against llama.cpp. So small a model shows that the parts fit, and nothing about quality."""

import os
import shutil
from pathlib import Path

import pyarrow as pa
import pytest

import qe_ray
from qe_ray import UserError
from tests.models.llm.llama_cpp import NAME, REPOSITORY, llama_server, write_gguf

KEY = "not-a-secret"
ROW = {"src_text": "The cat sleeps.", "tgt_text": "Der Hund schläft.", "src_lang": "en", "tgt_lang": "de"}


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    from huggingface_hub import snapshot_download

    if not (program := shutil.which(os.environ.get("LLAMA_SERVER", "llama-server"))):
        assert "LLAMA_SERVER" not in os.environ, "LLAMA_SERVER names no program"
        pytest.skip("llama-server is not on the PATH, nor named in LLAMA_SERVER")
    model_file = tmp_path_factory.mktemp("llama") / f"{NAME}.gguf"
    write_gguf(
        Path(
            snapshot_download(
                REPOSITORY,
                allow_patterns=["*.json", "model.safetensors"],
                ignore_patterns=["*_results.json", "trainer_state.json"],
            )
        ),
        model_file,
    )
    with llama_server(program, model_file, KEY) as url:
        yield url


def test_judge_correct_and_pick(url, monkeypatch):
    monkeypatch.setenv("QE_RAY_LLM_KEY", KEY)
    judged = qe_ray.score(pa.Table.from_pylist([ROW]), model=f"mqm:{NAME}", llm_url=url)
    assert -25 <= judged["qe_score"][0].as_py() <= 0
    for span in judged["error_spans"][0].as_py():
        assert span["start"] is None or ROW["tgt_text"][span["start"] : span["end"]] == span["text"]

    edited = qe_ray.postedit(judged, below=1, model=NAME, llm_url=url)
    rescored = qe_ray.score(edited, model=f"da:{NAME}", llm_url=url)
    assert all(0 <= score <= 100 for score in rescored["qe_score"].to_pylist())
    assert qe_ray.rerank(rescored)["src_text"].to_pylist() == [ROW["src_text"]]


def test_its_refusals_are_told_apart(url, monkeypatch):
    too_long = pa.Table.from_pylist([ROW | {"src_text": "word " * 3000}])
    monkeypatch.setenv("QE_RAY_LLM_KEY", "wrong")
    with pytest.raises(UserError, match="refuses the key"):
        qe_ray.score(too_long, model=f"da:{NAME}", llm_url=url)
    monkeypatch.setenv("QE_RAY_LLM_KEY", KEY)
    with pytest.raises(UserError, match="has no model Tower"):
        qe_ray.score(too_long, model="da:Tower", llm_url=url)
    with pytest.raises(UserError, match=r"row 1 cannot be scored: the server rejects it.*context"):
        qe_ray.score(too_long, model=f"da:{NAME}", llm_url=url)
