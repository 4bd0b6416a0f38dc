"""Each fast kernel against torch's own operators in fp64, and the fall back to plain torch."""

import json
import os
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest
import torch
from torch.nn import functional

from qe_ray import Scorer
from qe_ray.engine import attention, norms, products
from qe_ray.engine.int8.rounding import has_narrow_vnni_only
from qe_ray.engine.packing import Batch
from qe_ray.engine.trial import agrees, random_values

LENGTHS = [130, 65, 64, 48, 33, 17, 16, 15, 9, 9, 8, 2, 1]  # on both sides of the kernels' tiles


def assert_close(result, expected, dtype, atol=2e-5):
    torch.testing.assert_close(result.double(), expected, rtol=torch.finfo(dtype).eps, atol=atol)


@pytest.mark.parametrize(
    ("dtype", "size", "with_bias"),
    [(torch.float32, 64, False), (torch.bfloat16, 32, False), (torch.float32, 80, True), (torch.float16, 64, True)],
)
def test_native_attention(native, device, dtype, size, with_bias):
    batch = Batch.pack([[0] * length for length in LENGTHS], torch.device(device), pad_id=None)
    qkv = random_values(len(batch.ids), 3, 3, size, device=device, dtype=dtype) * 2
    reach = batch.longest + attention.BIAS_MARGIN
    bias = 10 * random_values(3, 2 * reach + 1, device=device) if with_bias else None
    expected = []
    for sequence in qkv.double().split(LENGTHS):
        query, key, value = sequence.permute(1, 2, 0, 3)
        logits = query @ key.mT / size**0.5
        if with_bias:
            logits += torch.stack([bias[:, reach - at : reach - at + len(sequence)] for at in range(len(sequence))], 1)
        expected.append((logits.softmax(2) @ value).transpose(0, 1).flatten(1))
    assert attention.fastest_attention(torch.device(device), dtype, size, with_bias) is not attention.attend_by_length
    # A GPU rounds the softmax's weights to the values' type before it multiplies them.
    atol = 2e-5 + (4 * torch.finfo(dtype).eps if device == "cuda" else 0)
    assert_close(attention.attend_natively(qkv, batch, bias), torch.cat(expected), dtype, atol)


@pytest.mark.parametrize(
    ("dtype", "pre_norm"), [(torch.float32, False), (torch.bfloat16, False), (torch.float16, True)]
)
def test_native_norm(native, device, dtype, pre_norm):
    values = random_values(21, 80, device=device)
    residual, update = values + 20, values.to(dtype).flip(0)
    weight, bias = random_values(2, 80, device=device)
    total = residual.double() + update.double()
    normed = functional.layer_norm(total, [80], weight.double(), bias.double(), 1e-5)
    fused = norms.fastest_norm(torch.device(device), dtype, 80, 1e-5, pre_norm)
    assert fused is not norms.add_and_norm
    hidden, operand = fused(residual, update, weight, bias, 1e-5, pre_norm, dtype)
    assert (hidden.dtype, operand.dtype) == (torch.float32, dtype)
    assert_close(hidden, total if pre_norm else normed, torch.float32)
    assert_close(operand, normed, dtype)


@pytest.mark.parametrize(("outputs", "inputs"), [(80, 64), (51, 240), (16, 300), (32, 4096)])
@pytest.mark.parametrize("rows", [0, 1, 6, 7, 300])
def test_native_product(native, rows, outputs, inputs):
    x, weight, bias = (
        random_values(inputs, rows).T,
        random_values(outputs, inputs) / inputs**0.5,
        random_values(outputs),
    )
    exact = x.double() @ weight.double().T
    assert_close(products.native_product(weight, None, False)(x), exact, torch.float32, atol=2e-6)
    assert_close(products.native_product(weight, bias, True)(x), functional.gelu(exact + bias), torch.float32, 3e-6)


@pytest.mark.parametrize("shape", [(3, 48), (64,), (2, 3, 64)])
def test_native_product_refuses_other_rows_than_its_own(native, shape):
    with pytest.raises(ValueError, match="rows of 64 values"):
        products.native_product(random_values(16, 64), None, False)(random_values(*shape))


def test_avx2_gets_the_native_product(native, monkeypatch):
    monkeypatch.setattr(products, "has_avx2_only", lambda: True)
    assert products.fastest_product(torch.device("cpu"), torch.float32) is products.native_product


def test_machine_code_is_reused_unless_it_is_damaged(native, tmp_path, monkeypatch):
    from qe_ray.engine.native import compiler

    def copy(code, source, target):
        target[0] = source[0]

    def copied():
        compiler.Kernel(copy)(1, torch.arange(16.0), target := torch.zeros(16))
        return target.tolist()

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(compiler, "_machine_code", compilations := mock.Mock(wraps=compiler._machine_code))
    assert copied() == copied() == list(range(16))
    assert compilations.call_count == 1
    (file,) = tmp_path.glob("qe-ray/kernels/*")
    file.write_bytes(file.read_bytes()[::-1])
    assert copied() == list(range(16))
    assert compilations.call_count == 2


def test_memory_is_used_again_only_when_its_last_view_is_gone():
    from qe_ray.engine.native.memory import empty

    view = empty(300, 700)[0]
    address, other = view.data_ptr(), empty(300, 700)
    assert other.data_ptr() != address
    del view
    assert empty(300, 700).data_ptr() == address


@pytest.mark.parametrize("attempt", [lambda: 1 / 0, lambda: torch.zeros(3), lambda: torch.full([3], torch.nan)])
def test_a_kernel_that_fails_or_is_wrong_is_not_used(attempt):
    assert agrees("right", lambda: torch.ones(3), torch.ones(3), 0.1)
    assert not agrees("wrong", attempt, torch.ones(3), 0.1)


PROGRAM = """
import json, sys, torch, qe_ray
{sabotage}
model, *texts = json.load(sys.stdin)
print(json.dumps([qe_ray.Scorer(model, device="cpu", precision=p).score(*texts).tolist() for p in ("fp32", "int8")]))
"""
NO_PRIVATE_OPERATORS = """
torch.ops.mkldnn._linear_pointwise = torch.ops.onednn.qlinear_pointwise = None
sys.modules["llvmlite"] = None
"""


@pytest.mark.parametrize(
    ("variables", "sabotage"),
    [
        pytest.param({"ATEN_CPU_CAPABILITY": "avx2", "ONEDNN_MAX_CPU_ISA": "AVX2"}, "", id="AVX2 without VNNI"),
        pytest.param({}, NO_PRIVATE_OPERATORS, id="plain torch"),
    ],
)
def test_other_machines_get_right_scores(native, wide_model, texts, tmp_path, variables, sabotage):
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM.format(sabotage=sabotage)],
        input=json.dumps([str(wide_model), *texts]),
        env=os.environ | variables | {"XDG_CACHE_HOME": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert ("int8 is computed in fp32" in done.stderr) == (bool(sabotage) or has_narrow_vnni_only())
    (fp32, int8), exact = json.loads(done.stdout), Scorer(wide_model, device="cpu").score(*texts)
    np.testing.assert_allclose(fp32, exact, rtol=0, atol=1e-5)
    assert 0 < np.sqrt(np.mean((int8 - exact) ** 2)) < 0.08 * exact.std()
