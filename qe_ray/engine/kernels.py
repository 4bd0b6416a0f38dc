"""The two calls that depend on the device and the precision: linear layers and attention."""

from __future__ import annotations

import platform
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from qe_ray.engine.packing import Batch

Linear = Callable[[Tensor], Tensor]

DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}

# With AVX2, oneDNN's 1x1 convolution is a fifth faster than its matrix product. It repacks the weights
# whenever the image's width changes, so rows go in as images of one width.
AVX2_TILE = 192


def has_onednn() -> bool:
    x86 = platform.machine().lower() in ("x86_64", "amd64")
    return x86 and torch.backends.mkldnn.is_available() and bool(torch.backends.mkldnn.enabled)


def has_avx2_only() -> bool:
    return torch.backends.cpu.get_cpu_capability() == "AVX2"


def cpu_multiplies(dtype: torch.dtype) -> bool:
    """Whether the processor has instructions for products in this type."""
    if dtype == torch.float32:
        return True
    features = {torch.bfloat16: ("avx512_bf16", "amx_bf16"), torch.float16: ("avx512_fp16", "amx_fp16")}
    return has_onednn() and any(torch.cpu.get_capabilities().get(name) for name in features[dtype])


class Kernels:
    def __init__(self, device: str, precision: str) -> None:
        self.device = torch.device(device)
        self.dtype = DTYPES[precision]
        on_cpu = self.device.type == "cpu"
        # Without half-precision instructions, multiplying the rounded values in fp32 gives the same
        # arithmetic many times faster than torch's fallback.
        self.product_dtype = torch.float32 if on_cpu and not cpu_multiplies(self.dtype) else self.dtype
        self.onednn = on_cpu and has_onednn()
        self.tiled = self.onednn and has_avx2_only() and self.product_dtype == torch.float32
        self.attend = attend_by_length
        if not on_cpu and self.dtype != torch.float32 and _flash_attention_agrees(self.device, self.dtype):
            self.attend = attend_flash

    def operand(self, values: Tensor) -> Tensor:
        return values.to(self.dtype).to(self.product_dtype)

    def pad(self, rows: Tensor) -> Tensor:
        """Adds the rows of zeros that linear layers need."""
        missing = -len(rows) % AVX2_TILE if self.tiled else 0
        return functional.pad(rows, (0, 0, 0, missing)) if missing else rows

    def linear(self, weights: list[Tensor], biases: list[Tensor], gelu: bool = False) -> Linear:
        """One product for the stacked layers."""
        weight, bias = (self._stack(parts) for parts in (weights, biases))
        if self.onednn and not self.tiled:
            packed = torch.ops.mkldnn._reorder_linear_weight(weight, 1024)
            fused: tuple[str, list[float], str] = ("gelu", [], "none") if gelu else ("none", [], "")
            return lambda x: torch.ops.mkldnn._linear_pointwise(self.operand(x), packed, bias, *fused)
        product = _convolution(weight, bias) if self.tiled else lambda x: functional.linear(x, weight, bias)
        if gelu:
            return lambda x: torch.ops.aten.gelu_(product(self.operand(x)))
        return lambda x: product(self.operand(x))

    def _stack(self, parts: list[Tensor]) -> Tensor:
        moved = [self.operand(part.to(self.device)).contiguous() for part in parts]
        return torch.cat(moved) if len(moved) > 1 else moved[0]


def _convolution(weight: Tensor, bias: Tensor) -> Linear:
    geometry, width = ([0, 0], [1, 1], [1, 1], 1), weight.shape[1]
    packed = torch.ops.mkldnn._reorder_convolution_weight(weight[..., None, None], *geometry, [8, width, 1, AVX2_TILE])

    def product(x: Tensor) -> Tensor:
        images = x.view(-1, 1, AVX2_TILE, width).permute(0, 3, 1, 2)
        result = torch.ops.mkldnn._convolution_pointwise(images, packed, bias, *geometry, "none", [], "")
        return result.permute(0, 2, 3, 1).reshape(len(x), -1)

    return product


def attend_by_length(qkv: Tensor, batch: Batch) -> Tensor:
    """(tokens, 3, heads, size) -> (tokens, hidden). Sequences of one length need no mask."""
    outputs = []
    for start, count, length in batch.runs:
        run = qkv[start : start + count * length].unflatten(0, (count, length))
        attended = functional.scaled_dot_product_attention(*run.permute(2, 0, 3, 1, 4))
        outputs.append(attended.transpose(1, 2).reshape(count * length, -1))
    return torch.cat(outputs) if len(outputs) > 1 else outputs[0]


def attend_flash(qkv: Tensor, batch: Batch) -> Tensor:
    """The same in one launch, on CUDA."""
    from torch.nn.attention.varlen import varlen_attn

    query, key, value = qkv.unbind(1)
    attended = varlen_attn(query, key, value, batch.bounds, batch.bounds, batch.longest, batch.longest)
    assert isinstance(attended, Tensor)
    return attended.flatten(1)


def _flash_attention_agrees(device: torch.device, dtype: torch.dtype) -> bool:
    """Older GPUs and some builds lack the kernel, so it is tried against the plain one."""
    batch = Batch.pack([[0] * length for length in (70, 9, 9, 2)], device, pad_id=None)
    generator = torch.Generator(device).manual_seed(0)
    qkv = torch.randn(len(batch.ids), 3, 4, 64, device=device, dtype=dtype, generator=generator)
    try:
        return torch.allclose(attend_flash(qkv, batch), attend_by_length(qkv, batch), atol=0.05)
    except RuntimeError:
        return False
