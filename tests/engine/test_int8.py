from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch.nn import functional

from benchmarks.stand_ins import build_plain
from qe_ray import Scorer, UserError
from qe_ray.engine.int8 import products, rounding
from qe_ray.engine.int8.calibration import calibrate
from qe_ray.engine.int8.compensation import round_with_compensation
from qe_ray.engine.kernels import Kernels
from qe_ray.engine.packing import Batch, Batcher
from qe_ray.engine.trial import random_values
from qe_ray.models.registry import open_model
from qe_ray.options import OPEN_MODEL, ModelOptions


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache" / "qe-ray" / "int8"


def int8(model, **options):
    return Scorer(model, device="cpu", precision="int8", **options)


def relative_error(result, exact):
    return float(np.sqrt(((result - exact) ** 2).mean() / ((exact - exact.mean(0)) ** 2).mean()))


@pytest.mark.parametrize(("width", "bits"), [(48, 8), (768, 7), (768, 10), (4096, 8)])
def test_native_rounding_is_sylvesters_rotation_to_half_a_step(native, width, bits):
    hadamard = torch.ones(1, 1)
    while width % (2 * len(hadamard)) == 0:
        hadamard = torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]), hadamard)
    centres, factors, nearer = 5 * random_values(2, width), random_values(width), torch.arange(11) % 2
    deviations = random_values(11, width)
    deviations[3] = 0
    assert rounding.fastest_rounding(width, bits) is rounding.round_natively
    codes, steps, chosen = rounding.round_natively(deviations + centres[nearer], centres, factors, bits)
    assert (codes.float() - rounding.ZERO).abs().max() == 2 ** (bits - 1) - 1
    expected = ((deviations * factors).view(-1, len(hadamard)) @ hadamard).view(11, width)
    assert chosen.tolist() == nearer.tolist()
    assert (((codes.float() - rounding.ZERO) * steps[:, None] - expected).abs() <= 0.501 * steps[:, None]).all()


@pytest.mark.parametrize(
    ("product", "bits", "inputs"),
    [
        (products.native_product, 7, 144),
        (products.native_product, 7, 148),  # 1 group is left over after the twos
        (products.native_product, 8, 144),
        (products.native_product, 10, 144),
        (products.paired_product, 7, 128),  # 2 groups are left over after the threes
        (products.paired_product, 7, 192),
        (products.paired_product, 7, 256),
        (products.paired_product, 10, 128),
        (products.onednn_product, 8, 144),
        (products.float_product, 8, 144),
        (products.float_product, 10, 144),
    ],
)
@pytest.mark.parametrize("rows", [1, 9, 200])
def test_products_are_exact_on_the_whole_range(native, product, bits, inputs, rows):
    has_vnni, only_narrow = rounding.bits_in_a_byte() == 8, rounding.has_narrow_vnni_only()
    runs_here = {
        products.paired_product: has_vnni and not only_narrow,
        products.native_product: bits != 8 or not only_narrow,
        products.onednn_product: has_vnni,
    }
    if not runs_here.get(product, True):
        pytest.skip("this processor lacks the kind of VNNI that it needs")
    generator, limit = torch.Generator().manual_seed(rows), 2 ** (bits - 1)
    values = torch.randint(1 - limit, limit, (rows, inputs), generator=generator)
    matrix = torch.randint(1 - limit, limit, (192, inputs), generator=generator).to(rounding.weight_type(bits))
    if bits <= 8:  # the sums that could overflow 16 bits
        values[0], matrix[0], matrix[1] = limit - 1, limit - 1, 1 - limit
    codes = (rounding.ZERO + values).to(rounding.code_type(bits))
    x = rounding.Rounded(codes, random_values(rows).abs() * 80 / limit**2, torch.arange(rows, dtype=torch.int32) % 2)
    weights = products.to_panels(matrix, random_values(192).abs() / 200, random_values(2, 192))
    sums = (values @ matrix.long().T).double()
    expected = sums * weights.steps * x.steps[:, None] + weights.biases[x.centres.long()]
    torch.testing.assert_close(product(weights, False)(x).double(), expected, rtol=1e-6, atol=1e-6)
    torch.testing.assert_close(product(weights, True)(x).double(), functional.gelu(expected), rtol=1e-6, atol=2e-4)


@pytest.mark.parametrize("bits", [7, 8, 10])
def test_avx2_is_enough_for_an_integer_product(native, bits):
    assert products.fastest_int8_product(products.PANEL, 1024, bits, False) is not products.float_product


@pytest.mark.parametrize("product", [products.native_product, products.onednn_product])
def test_the_trial_sees_bytes_overflow(native, monkeypatch, product):
    if any(torch.cpu.get_capabilities().get(name) for name in ("avx512_vnni", "avx_vnni")):
        pytest.skip("this processor has VNNI")
    for module in ("int8.rounding", "native.products"):
        monkeypatch.setattr(f"qe_ray.engine.{module}.bits_in_a_byte", lambda: 8)
    for module in ("int8.products", "native.sums"):
        monkeypatch.setattr(f"qe_ray.engine.{module}.ZERO", 128)
    assert products._works(product, products.PANEL, 256, 7, False)
    assert not products._works(product, products.PANEL, 256, 8, False)


def test_compensation_beats_rounding_to_the_nearest_on_unseen_correlated_inputs():
    inputs = random_values(600, 8) @ random_values(8, 64) + 0.3 * random_values(600, 64)
    weight, unseen = 30 * random_values(40, 64).clamp(-4, 4), inputs[300:]
    compensated = round_with_compensation(weight, inputs[:300], 127)
    assert (unseen @ (compensated - weight).T).norm() < 0.7 * (unseen @ (weight.round() - weight).T).norm()


def test_a_layer_without_bias_survives_huge_and_constant_channels():
    """Rounding such rows as they are leaves ordinary channels under one step, and an error of about 100%."""
    rows, weight = random_values(600, 256), random_values(64, 256)
    rows[:, 3], rows[:, 7], rows[:, 9], weight[:, 3] = 300 * rows[:, 3], 500, 0, weight[:, 3] / 300
    kernels = Kernels("cpu", "int8")
    layer = kernels.linear([weight])
    with pytest.raises(RuntimeError, match="not been calibrated"):
        layer(rows)
    calibrate(kernels, Batch.pack([[0] * 30] * 10, kernels.device, None), lambda: layer(rows[:300]), "")
    assert relative_error(layer(rows[300:]).numpy(), (rows[300:] @ weight.T).numpy()) < 0.02


@pytest.mark.parametrize("family", ["cometkiwi", "cometkiwi-xl", "comet-da"])
def test_each_family_stays_close_under_a_signature_of_its_own(wide_encoder, tmp_path, texts, family):
    folder = build_plain(tmp_path, wide_encoder, family)
    columns = [*texts, texts[1][::-1]] if family == "comet-da" else texts
    rounded, exact = int8(folder), Scorer(folder, device="cpu")
    assert 0 < relative_error(rounded.score(*columns), exact.score(*columns)) < 0.08
    assert rounded.signature != exact.signature


def test_real_weights_stay_close(texts):
    assert relative_error(int8(OPEN_MODEL).score(*texts), Scorer(OPEN_MODEL, device="cpu").score(*texts)) < 0.04


def test_a_score_does_not_depend_on_the_other_rows(wide_model, texts):
    together = int8(wide_model).score(*texts)
    alone = int8(wide_model, batch_tokens=1).score(texts[0][::-7], texts[1][::-7])
    np.testing.assert_allclose(alone, together[::-7], rtol=0, atol=1e-5)


@pytest.mark.parametrize("threads", [2, 3])
def test_batches_side_by_side_leave_the_callers_threads_as_they_were(threads):
    sequences = [[number] * (1 + number % 5) for number in range(60)]
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        batcher = Batcher(torch.device("cpu"), "int8", 12, None)
        results, places = batcher.map(sequences, lambda batch: (batch.firsts(batch.ids), torch.get_num_threads()))
        with ThreadPoolExecutor(1) as later:
            assert torch.get_num_threads() == later.submit(torch.get_num_threads).result() == threads
    finally:
        torch.set_num_threads(before)
    assert torch.cat([firsts for firsts, _ in results])[places].tolist() == list(range(60))
    used = [count for _, count in results]
    assert used.count(1) % threads == 0
    assert 1 <= used.count(threads) <= threads


def test_the_cache_is_reused_and_mended(wide_model, texts, cache):
    expected = int8(wide_model).score(*texts)
    (file,) = (path for path in cache.iterdir() if not path.suffix)
    whole, inode = file.read_bytes(), file.stat().st_ino
    np.testing.assert_array_equal(int8(wide_model).score(*texts), expected)
    assert file.stat().st_ino == inode
    for damaged in (b"", whole[:9000], whole[:9000] + bytes([whole[9000] ^ 64]) + whole[9001:]):
        file.unlink()
        file.write_bytes(damaged)
        np.testing.assert_array_equal(int8(wide_model).score(*texts), expected)
        assert file.read_bytes() == whole


def test_other_weights_do_not_share_the_cache(wide_model, wide_encoder, tmp_path, texts):
    int8(wide_model)
    other = build_plain(tmp_path / "other", wide_encoder, seed=1)
    assert relative_error(int8(other).score(*texts), Scorer(other, device="cpu").score(*texts)) < 0.08


def test_a_cache_that_cannot_be_written_changes_nothing(wide_model, texts, tmp_path, monkeypatch):
    expected = int8(wide_model).score(*texts)
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file" / "cache"))
    np.testing.assert_array_equal(int8(wide_model).score(*texts), expected)


def test_int8_is_refused_on_a_gpu(wide_model):
    with pytest.raises(UserError, match="--device cpu"):
        open_model(wide_model, ModelOptions(device="cuda", precision="int8"))
