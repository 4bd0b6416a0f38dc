"""MetricX's word scores against transformers' own attentions."""

import numpy as np
import pytest
import torch

import qe_ray
from tests.models.explaining.oracles import assert_words, attention_times_norm, by_word

ROWS = {"src_text": ["A small  house.", "Good morning"], "tgt_text": ["Ein kleines Haus, source: 🌞", "早上好。"]}


@pytest.mark.parametrize(("layer", "head"), [(1, 1), (3, 2)])
def test_heads_match(metricx, mt5_tokenizer, layer, head):
    from transformers import MT5EncoderModel

    peer = MT5EncoderModel.from_pretrained(metricx, attn_implementation="eager").eval()
    explained = qe_ray.explain(ROWS, model=metricx, layers=f"{layer}.{head}")["word_scores"].to_pylist()
    for source, translation, words in zip(*ROWS.values(), explained, strict=True):
        opening = f"source: {source} candidate: "
        encoded = mt5_tokenizer(opening + translation, add_special_tokens=False, return_offsets_mapping=True)
        value = peer.encoder.block[layer - 1].layer[0].SelfAttention.v
        weights = attention_times_norm(peer, value, torch.tensor([encoded["input_ids"]]), layer)[head - 1]
        offsets = np.array(encoded["offset_mapping"]) - len(opening)
        assert_words(words, by_word(translation, offsets, weights, sum))


def test_explain_takes_the_scores_direction_and_reference(metricx, tmp_path):
    rows = ROWS | {"ref_text": ["Ein kleines Haus.", "早安。"]}
    qe_ray.score(rows, tmp_path, model=metricx, use_reference=True)
    explained = qe_ray.explain(tmp_path, worst=1)
    worst = np.argmax(explained["qe_score"].to_numpy())
    expected = qe_ray.explain(rows, model=metricx, use_reference=True)["word_scores"][worst].as_py()
    assert explained["word_scores"].null_count == 1
    assert_words(explained["word_scores"][worst].as_py(), [tuple(word.values()) for word in expected])
