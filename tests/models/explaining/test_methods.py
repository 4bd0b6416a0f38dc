"""Both ways of weighing words against transformers' attentions and hidden states."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import qe_ray
from benchmarks.stand_ins import build_plain
from qe_ray.models.explaining import words_and_tokens
from qe_ray.models.files import HubRepository
from qe_ray.options import OPEN_MODEL
from tests.models.explaining.oracles import assert_words, attention_times_norm, by_word

ROWS = {
    "src_text": ["The house is small.", "The house is small.", "Good morning, everyone", "Thanks a lot"],
    "tgt_text": ["Das Pferd ist  klein.", " Das Haus ist klein.", "大家早上好。", "Vielen 🌞 Dank"],
}


@pytest.fixture(scope="module")
def transformers():
    return pytest.importorskip("transformers")


@pytest.mark.parametrize(("option", "layers"), [((), [10]), ([0, 12], [0, 12])])
def test_cosines_match_hidden_states(transformers, option, layers):
    from tokenizers import Tokenizer

    explained = qe_ray.explain(ROWS, model=OPEN_MODEL, layers=option)["word_scores"].to_pylist()
    path = HubRepository(OPEN_MODEL).get("tokenizer.json")
    tokenizer, peer = Tokenizer.from_file(str(path)), transformers.AutoModel.from_pretrained(path.parent)

    def states(text):
        hidden = peer(torch.tensor([tokenizer.encode(text).ids]), output_hidden_states=True).hidden_states
        return [hidden[layer][0].detach() for layer in layers]

    for source, translation, words in zip(*ROWS.values(), explained, strict=True):
        by_layer = []
        for source_states, translation_states in zip(states(source), states(translation), strict=True):
            cosines = torch.cosine_similarity(translation_states[:, None], source_states[None, 1:-1], dim=2)
            by_layer.append(by_word(translation, tokenizer.encode(translation).offsets, 1 - cosines.amax(1), max))
        assert_words(words, np.mean(by_layer, axis=0).tolist())
    if not option:
        worst = max(explained[0], key=lambda word: word["weight"])
        assert ROWS["tgt_text"][0][worst["start"] : worst["end"]] == "Pferd"


@pytest.mark.parametrize(
    ("family", "option", "layer", "heads"),
    [("cometkiwi", (), 2, [0, 1, 2, 3]), ("cometkiwi", ["3.2", "3.4"], 3, [1, 3]), ("xcomet", "2.1", 2, [0])],
)
def test_attention_matches(transformers, small_encoder, tmp_path, family, option, layer, heads):
    from tokenizers import Tokenizer

    model = build_plain(tmp_path, small_encoder, family)
    explained = qe_ray.explain(ROWS, model=model, layers=option)["word_scores"].to_pylist()
    architecture = transformers.XLMRobertaXLModel if family == "xcomet" else transformers.XLMRobertaModel
    config = architecture.config_class.from_json_file(small_encoder / "config.json")
    config._attn_implementation = "eager"
    peer = architecture(config, add_pooling_layer=False).eval()
    state = torch.load(next(tmp_path.rglob("*.ckpt")), weights_only=False)["state_dict"]
    peer.load_state_dict({name: state[f"encoder.model.{name}"] for name in peer.state_dict()})
    tokenizer = Tokenizer.from_file(str(small_encoder / "tokenizer.json"))
    for source, translation, words in zip(*ROWS.values(), explained, strict=True):
        ids = torch.tensor([tokenizer.encode(translation, source).ids])
        weights = attention_times_norm(peer, peer.encoder.layer[layer - 1].attention.self.value, ids, layer)
        assert_words(words, by_word(translation, tokenizer.encode(translation).offsets, weights[heads].mean(0), sum))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Ja, 東京でGPT-4。", ["Ja,", "東", "京", "で", "GPT-4", "。"]),
        ("हिन्दी भाषा\u00a0안녕 하세요", ["हिन्दी", "भाषा", "안녕", "하세요"]),
        ("น้ำดี", ["น้", "ำ", "ดี"]),
    ],
)
def test_words_of_several_scripts(text, words):
    spans, _ = words_and_tokens(text, [(0, len(text))])
    assert [text[start:end] for start, end in spans] == words


@given(st.text())
def test_words_hold_every_character_but_spaces(text):
    spans, _ = words_and_tokens(text, [(0, len(text))])
    assert "".join(text[start:end] for start, end in spans) == "".join(text.split())
