"""The fast engine against unbabel-comet's own loader and `predict`, on stand-ins that its classes build."""

import numpy as np
import pytest
import torch

from benchmarks.stand_ins import build_with_comet, write_encoder
from qe_ray.models.comet.unbabel_engine import quiet_lightning
from qe_ray.models.scorer import Scorer

LONG = "Der schnelle braune Fuchs springt über den faulen Hund. " * 60
HARD = [
    ("", ""),
    ("A source without a translation.", ""),
    ("", "Eine Übersetzung ohne Quelle."),
    ("The weather is fine 🌞 today.", "今天天气很好 🌞👩‍👩‍👧，我们去公园吧。"),
    ("Short.", LONG),
    (LONG, "Kurz."),
    (LONG, LONG),
    (LONG[:1100], LONG[:1200]),
    ("a </s> b <s> c", "x </s></s> y <mask> z <unk>"),
    ("  spaces\tand\nbreaks ", "\ufeffＦｕｌｌ　width…"),
    ("a <pad> b", "<pad>x <pad><pad> y"),
    ("<pad>" * 30 + LONG, "<pad>"),
]
VARIANTS = {
    "cometkiwi": ("cometkiwi", {}),
    "cometkiwi-layer-norm": ("cometkiwi", {"layer_norm": True}),
    "one-layer": ("cometkiwi", {"sent_layer": 2, "final_activation": "Sigmoid"}),
    "unite": ("cometkiwi", {"input_segments": ["mt", "src", "ref"]}),
    "cometkiwi-xl": ("cometkiwi-xl", {}),
    "xcomet": ("xcomet", {}),
    "comet-qe": ("comet-qe", {}),
    "comet-qe-cls": ("comet-qe", {"pool": "cls", "layer_norm": False}),
    "comet-da": ("comet-da", {}),
}


@pytest.fixture(scope="module")
def built(comet, tmp_path_factory):
    encoder, folders = write_encoder(tmp_path_factory.mktemp("xlmr"), "tiny"), {}

    def build(variant):
        if variant not in folders:
            family, changes = VARIANTS[variant]
            folders[variant] = build_with_comet(tmp_path_factory.mktemp(variant), encoder, family, **changes)
        return folders[variant]

    return build


@pytest.fixture(scope="module")
def pairs(dev_rows):
    return HARD + [(row["src_text"], row["tgt_text"]) for row in dev_rows[::2]]


def columns(pairs, with_reference):
    sources, translations = map(list, zip(*pairs, strict=True))
    if with_reference:
        return [sources, translations, translations[3:] + translations[:3]]
    return [sources, translations]


def oracle(comet, folder, texts):
    samples = [dict(zip(("src", "mt", "ref"), row, strict=False)) for row in zip(*texts, strict=True)]
    with quiet_lightning():
        model = comet.load_from_checkpoint(folder / "checkpoints" / "model.ckpt")
        loaders = int(torch.backends.mps.is_available())  # on Apple Silicon, `predict` fails without one
        return model.predict(samples, gpus=0, progress_bar=False, num_workers=loaders)


@pytest.mark.parametrize(
    ("variant", "with_reference"), [(name, name in ("unite", "comet-da")) for name in VARIANTS if name != "xcomet"]
)
def test_scores_match(comet, built, pairs, variant, with_reference, device):
    texts = columns(pairs, with_reference)
    expected = np.array(oracle(comet, built(variant), texts).scores)
    assert expected.std() > 0.02
    found = Scorer(built(variant), device=device, precision="fp32").score(*texts)
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-5)


@pytest.mark.parametrize("with_reference", [False, True])
def test_xcomet_spans_match(comet, built, pairs, with_reference, device):
    # After a literal <pad>, unbabel-comet reads its labels off the wrong tokens, or fails.
    texts = columns([pair for pair in pairs if "<pad>" not in pair[1]], with_reference)
    expected = oracle(comet, built("xcomet"), texts)
    prediction = Scorer(built("xcomet"), device=device, precision="fp32").predict(*texts)
    np.testing.assert_allclose(prediction.scores, expected.scores, rtol=0, atol=1e-5)
    np.testing.assert_allclose(prediction.extras["mqm_score"], expected.metadata.mqm_scores, atol=1e-6)
    assert len(set(prediction.extras["mqm_score"])) > 3
    for text, ours, theirs in zip(
        texts[1], prediction.extras["error_spans"], expected.metadata.error_spans, strict=True
    ):
        for span, other in zip(ours, theirs, strict=True):
            assert span == other | {
                "text": text[span["start"] : span["end"]],
                "confidence": pytest.approx(other["confidence"], abs=1e-5),
            }


@pytest.mark.parametrize("variant", ["cometkiwi", "xcomet", "comet-da"])
def test_comet_engine_agrees_even_on_apple_silicon(built, pairs, variant, monkeypatch):
    built(variant)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    texts = columns([pair for pair in pairs if "<pad>" not in pair[1]], variant == "comet-da")
    fast, slow = (Scorer(built(variant), device="cpu", engine=name).predict(*texts) for name in ("fast", "comet"))
    np.testing.assert_allclose(slow.scores, fast.scores, rtol=0, atol=1e-5)
    assert slow.truncated.tolist() == fast.truncated.tolist()
    assert slow.extras.keys() == fast.extras.keys()


@pytest.mark.parametrize("variant", ["cometkiwi", "cometkiwi-layer-norm"])
def test_batch_size_and_order_do_not_matter(built, pairs, variant):
    texts = columns(pairs, False)
    expected = Scorer(built(variant), device="cpu").score(*texts)
    for batch_tokens in (1, 300, 100_000):
        scorer = Scorer(built(variant), device="cpu", batch_tokens=batch_tokens)
        backwards = scorer.score(*(column[::-1] for column in texts))
        np.testing.assert_allclose(backwards[::-1], expected, rtol=0, atol=1e-5)


def test_truncation_is_reported(built):
    prediction = Scorer(built("cometkiwi"), device="cpu").predict(*columns(HARD, False))
    assert np.flatnonzero(prediction.truncated).tolist() == [4, 5, 6, 7, 11]


def test_mbr_utilities_match_all_pairs(comet, built, dev_rows):
    source, candidates = dev_rows[0]["src_text"], [row["tgt_text"] for row in dev_rows[:5]]
    texts = [[source] * 25, [mt for mt in candidates for _ in candidates], candidates * 5]
    engine = Scorer(built("comet-da"), device="cpu").engine
    (matrix,) = engine.utilities([(source, candidates)])
    np.testing.assert_allclose(matrix.ravel(), oracle(comet, built("comet-da"), texts).scores, rtol=0, atol=1e-5)
    once = engine.tokeniser.sides([source, *candidates]).values()
    assert engine.network.encoder.tokens_seen == sum(len(side.ids) for side in once)
