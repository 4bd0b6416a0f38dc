"""Whole models on a real GPU, against the same models on the CPU."""

import numpy as np
import pytest
import torch

from benchmarks.metricx_stand_in import build_random
from benchmarks.stand_ins import build_plain
from qe_ray import Scorer
from qe_ray.engine import attention, norms, products

SHARES_OF_SIGMA = {"fp32": 1e-3, "fp16": 0.03, "bf16": 0.15}


def assert_agrees(found, exact, precision):
    assert np.sqrt(np.mean((found - exact) ** 2)) < SHARES_OF_SIGMA[precision] * exact.std()


@pytest.fixture(scope="module", params=["cometkiwi", "cometkiwi-xl", "comet-qe", "metricx"])
def family_model(request, gpu, wide_encoder, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    if request.param == "metricx":
        return build_random(folder / "metricx-24-tiny", "tiny", wide_encoder / "tokenizer.json")
    return build_plain(folder, wide_encoder, request.param)


@pytest.mark.parametrize("precision", ["fp32", "bf16", None])
def test_each_family_agrees_with_the_cpu(family_model, texts, precision):
    scorer = Scorer(family_model, device="cuda", precision=precision)
    assert_agrees(scorer.score(*texts), Scorer(family_model, device="cpu").score(*texts), scorer.precision)


def test_rows_keep_their_order_while_the_gpu_runs_ahead(family_model):
    sources = ["x" * (number % 37) for number in range(20_000)]
    translations = [str(number) for number in range(20_000)]
    found = Scorer(family_model, device="cuda", precision="fp32").score(sources, translations)
    assert_agrees(found[::97], Scorer(family_model, device="cpu").score(sources[::97], translations[::97]), "fp32")


@pytest.mark.parametrize("engine", ["fast", "comet"])
def test_default_precision_agrees_with_the_cpu(gpu, comet, wide_model, texts, engine):
    found = Scorer(wide_model, engine=engine).score(*texts)
    assert_agrees(found, Scorer(wide_model, device="cpu").score(*texts), "fp16")


@pytest.mark.parametrize("precision", ["fp32", None])
def test_explanations_agree_with_the_cpu(family_model, texts, precision):
    def weights(scorer):
        explainer = scorer.engine.explainer()
        rows = dict(zip(("src_text", "tgt_text"), texts, strict=True))
        return np.concatenate([row.weights for row in explainer.explain(rows, explainer.parts[-2:])])

    on_gpu = Scorer(family_model, device="cuda", precision=precision)
    assert_agrees(weights(on_gpu), weights(Scorer(family_model, device="cpu")), on_gpu.precision)


def test_a_second_run_gives_the_same_bits(family_model, texts):
    scorer = Scorer(family_model)
    assert scorer.score(*texts).tolist() == scorer.score(*texts).tolist()


def test_whisper_agrees_with_the_cpu(gpu, transcribed_warbles):
    exact = transcribed_warbles([4, 35], "cpu", "fp32")
    assert all(exact.extras["transcript"])
    assert transcribed_warbles([4, 35], gpu, "fp32").extras == exact.extras
    np.testing.assert_allclose(transcribed_warbles([4, 35], gpu, "fp16").scores, exact.scores, rtol=0.1)


def test_gelu_is_inside_the_product(gpu):
    assert products.fastest_product(torch.device(gpu), torch.half) is products.gelu_inside_product


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("pre_norm", [False, True])
def test_the_fused_norm_is_used(gpu, dtype, pre_norm):
    assert norms.fastest_norm(torch.device(gpu), dtype, 1024, 1e-5, pre_norm) is not norms.add_and_norm


def test_each_attention_serves_what_it_can(gpu, monkeypatch):
    choose = attention.fastest_attention.__wrapped__
    assert choose(torch.device(gpu), torch.half, 64, with_bias=False) is attention.attend_natively
    assert choose(torch.device(gpu), torch.half, 64, with_bias=True) is attention.attend_natively
    monkeypatch.delattr("qe_ray.engine.gpu.attention.kernel")
    assert choose(torch.device(gpu), torch.half, 64, with_bias=False) is attention.attend_flash
    assert choose(torch.device(gpu), torch.half, 64, with_bias=True) is attention.attend_by_length


def test_a_batch_that_does_not_fit_is_halved(gpu, wide_model):
    scorer = Scorer(wide_model, precision="fp32", batch_tokens=10**6)
    rows = ["x" * 200] * 1000, [str(number) for number in range(1000)]
    torch.cuda.empty_cache()
    allowed = torch.cuda.memory_reserved() + 300e6
    torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.mem_get_info()[1])
    try:
        found = scorer.score(*rows)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert scorer.engine.network.encoder.batch_tokens < 200_000
    assert_agrees(found, Scorer(wide_model, precision="fp32").score(*rows), "fp32")
