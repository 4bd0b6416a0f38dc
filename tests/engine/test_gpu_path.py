"""What can be known of the GPU's path without a GPU."""

import importlib.util
import os
import subprocess
import sys
from contextlib import ExitStack

import pytest
import torch

from benchmarks.stand_ins import build_plain
from benchmarks.traffic import bytes_per_token, meta_kernels
from qe_ray import Scorer, UserError, devices
from qe_ray.engine import attention
from qe_ray.engine.cudnn import without_cudnn
from qe_ray.engine.gpu import LAUNCH_OPTIONS
from qe_ray.engine.packing import Batch
from qe_ray.engine.trial import kernel_module
from qe_ray.models.comet.network import Network
from qe_ray.models.registry import open_model
from qe_ray.options import ModelOptions

needs_triton = pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="Triton is not installed")

INTERPRETED = """
import itertools, torch
import qe_ray.engine.gpu.attention, qe_ray.engine.gpu.t5
from qe_ray.engine import attention, gpu, norms, t5_steps
from qe_ray.engine.packing import Batch
from qe_ray.engine.trial import random_values
from torch.testing import assert_close

for dtype, width in itertools.product((torch.float32, torch.float16), (384, 1024)):
    (residual, update), (weight, bias) = random_values(2, 5, width), random_values(2, width)
    for pre_norm in (False, True):
        stream = (residual + 3).to(torch.float32 if pre_norm else dtype)
        others = (update.to(dtype), weight, bias, 1e-5, pre_norm, dtype)
        hidden, operand = norms.add_and_norm(stream.float(), *others)
        assert_close(gpu.norm.add_and_norm(stream, *others), (hidden.to(stream.dtype), operand))
    arguments = (residual + 3, update.to(dtype), weight, 1e-5, dtype)
    assert_close(gpu.t5.add_and_rms_norm(*arguments), t5_steps.add_and_rms_norm(*arguments))

# The trial at load must accept the kernel, or a GPU would use plain torch without a word.
norms.kernel_module = lambda device, name: gpu.norm
for dtype, pre_norm in itertools.product((torch.float32, torch.float16), (False, True)):
    assert norms.fastest_norm(torch.device("cpu"), dtype, 384, 1e-5, pre_norm) is gpu.norm.add_and_norm

rows = 4 * random_values(3, 2 * 1100)
assert_close(gpu.t5.gate(rows), t5_steps.gate(rows))

batch = Batch.pack([[0] * length for length in (130, 64, 33, 9, 9, 1)], torch.device("cpu"), None)
for size, bias in itertools.product((8, 64, 80), (None, 10 * random_values(2, 2 * 162 + 1))):
    qkv = random_values(len(batch.ids), 3, 2, size)
    assert_close(gpu.attention.attend(qkv, batch, bias), attention.attend_by_length(qkv, batch, bias))
"""
# For each module's kernel: the types of its arguments, and its constants.
SIGNATURES = {
    "norm": ("*fp32 *{half} *fp32 *fp32 *fp32 *{half} fp32", {"width": 2560, "block": 4096, "pre_norm": True}),
    "t5": ("*{half} *{half}", {"width": 2816, "block": 1024}),
    "attention": (
        "*{half} *i32 *fp32 *{half} i32 i32",
        {"heads": 32, "size": 80, "padded_size": 128, "tile_queries": 64, "tile_keys": 32},
    ),
}


@needs_triton
def test_triton_kernels_agree_in_the_interpreter():
    subprocess.run([sys.executable, "-c", INTERPRETED], env=os.environ | {"TRITON_INTERPRET": "1"}, check=True)


@needs_triton
@pytest.mark.parametrize("module", SIGNATURES)
@pytest.mark.parametrize(("capability", "half"), [(80, "fp16"), (90, "bf16")])
def test_triton_kernels_compile(module, capability, half):
    import triton
    from triton.backends.compiler import GPUTarget

    kernel, (arguments, constants) = kernel_module(torch.device("cuda"), module).kernel, SIGNATURES[module]
    types = arguments.format(half=half).split() + ["constexpr"] * len(constants)
    source = triton.compiler.ASTSource(kernel, dict(zip(kernel.arg_names, types, strict=True)), constants)
    compiled = triton.compile(source, GPUTarget("cuda", capability, 32), LAUNCH_OPTIONS)
    assert f".target sm_{capability}" in compiled.asm["ptx"]
    assert compiled.asm["cubin"]


@pytest.mark.parametrize("family", ["cometkiwi", "xcomet", "comet-qe"])
@pytest.mark.parametrize("fused", [False, True])
def test_forward_pass_stays_on_the_device_and_never_waits_for_it(small_encoder, tmp_path, family, fused):
    """torch's meta device refuses a host tensor, and any read of a value."""
    checkpoint = open_model(build_plain(tmp_path, small_encoder, family), ModelOptions()).checkpoint
    network = Network(checkpoint.settings, checkpoint.weights(), meta_kernels(fused), 100)
    encoded = network.encode(Batch.pack([[0, 5, 6, 2], [0, 2]], torch.device("meta"), 1))
    assert (encoded.sentences.shape, encoded.sentences.dtype) == ((2, 32), torch.float32)


def test_this_torch_accepts_the_call_of_flash_attention():
    """It is a private operator. If its arguments changed, a GPU would use another kernel without a word."""
    batch = Batch.pack([[0] * 5, [0] * 3], torch.device("meta"), None)
    assert attention.attend_flash(torch.empty(8, 3, 4, 64, device="meta", dtype=torch.half), batch).shape == (8, 256)


@pytest.fixture
def cudnn_allowed(monkeypatch):
    """At each call of torch's attention, whether it could have chosen cuDNN's."""
    answers, attend = [], torch.nn.functional.scaled_dot_product_attention

    def watched(*arguments, **options):
        answers.append(torch.backends.cuda.cudnn_sdp_enabled())
        return attend(*arguments, **options)

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", watched)
    return answers


@pytest.mark.parametrize("engine", ["fast", "comet"])
def test_scoring_never_lets_torch_choose_cudnn(comet, model, engine, cudnn_allowed):
    Scorer(model, device="cpu", engine=engine).score(["a source"], ["a translation"])
    assert set(cudnn_allowed) == {False}
    assert torch.backends.cuda.cudnn_sdp_enabled()  # for the caller's other models


def test_cudnn_stays_off_until_the_last_of_two_overlapping_calls_ends():
    first, second = ExitStack(), ExitStack()
    first.enter_context(without_cudnn)
    second.enter_context(without_cudnn)
    first.close()
    assert not torch.backends.cuda.cudnn_sdp_enabled()
    second.close()
    assert torch.backends.cuda.cudnn_sdp_enabled()


def test_whisper_never_lets_torch_choose_cudnn(transcribed_warbles, cudnn_allowed):
    transcribed_warbles([4], "cpu", "fp32")
    assert len(cudnn_allowed) > 10
    assert not any(cudnn_allowed)


def test_fusing_halves_the_traffic_between_products():
    assert bytes_per_token(fused=True) < 0.8e6 < 1.4e6 < bytes_per_token(fused=False)


# The first lines of torch's own messages: c10/cuda/CUDAFunctions.cpp, and the CUDA runtime's error strings.
@pytest.mark.parametrize(
    ("error", "advice"),
    [
        (RuntimeError("The NVIDIA driver on your system is too old (found version 12020)."), "Update the driver"),
        (RuntimeError("CUDA error: no kernel image is available for execution on the device\nFor"), "V100.*cu126"),
        (RuntimeError("CUDA error: out of memory"), "Choose a free GPU"),
        (AssertionError("Torch not compiled with CUDA enabled"), "a build for CUDA"),
        (torch.OutOfMemoryError("CUDA out of memory."), "does not fit .* --precision bf16"),
    ],
)
def test_a_gpu_that_cannot_run_the_model_is_explained(model, monkeypatch, error, advice):
    def fail():
        raise error

    monkeypatch.setattr(torch.cuda, "_lazy_init", fail)
    with pytest.raises(UserError, match=f"{advice}.*--device cpu"):
        open_model(model, ModelOptions(device="cuda", precision="fp32")).load()


def test_a_model_too_large_in_half_precision_is_not_told_to_halve(monkeypatch):
    monkeypatch.setattr(torch, "ones", lambda size, device: torch.zeros(size))  # a GPU that works
    with pytest.raises(UserError, match="Otherwise use a larger GPU"), devices.loading_on("cuda", "xCOMET", "fp16"):
        raise torch.OutOfMemoryError
