import importlib.util
import io
import json
import os

import pytest


@pytest.fixture(scope="session")
def metricx(tmp_path_factory, sample):
    """A tiny stand-in for MetricX-24. Its SentencePiece model has byte fallback, as mT5's has."""
    import sentencepiece

    from benchmarks.metricx_stand_in import build_random

    rows = [json.loads(line) for line in (sample / "train.jsonl").read_text("utf-8").splitlines()]
    texts = (f"source: {row['src_text']} candidate: {row['tgt_text']}" for row in rows)
    settings = {"vocab_size": 900, "hard_vocab_limit": False, "byte_fallback": True, "minloglevel": 2}
    ids = {"pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=texts, model_writer=(model := io.BytesIO()), num_threads=1, **settings, **ids
    )
    folder = tmp_path_factory.mktemp("stand-in")
    (folder / "spiece.model").write_bytes(model.getvalue())
    return build_random(folder / "metricx-24-tiny", "tiny", folder / "spiece.model")


@pytest.fixture(scope="session")
def mt5_tokenizer(metricx):
    """The stand-in's tokenizer as Google's script loads it. CI must have the oracles; elsewhere they may be missing."""
    if not all(map(importlib.util.find_spec, ["mbrs", "transformers"])) and not os.environ.get("CI"):
        pytest.skip("transformers and mbrs are not both installed")
    from transformers import T5TokenizerFast

    with pytest.warns(UserWarning, match="byte fallback"):
        return T5TokenizerFast.from_pretrained(metricx, extra_ids=0, legacy=True)
