"""Linear layers in floating point. Each function here takes a weight and a bias, and gives the layer."""

import platform
from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor
from torch.nn import functional

from qe_ray.engine.trial import agrees, random_values, tolerance_of

Linear = Callable[[Tensor], Tensor]
Product = Callable[[Tensor, Tensor | None, bool], Linear]  # (weight, bias, whether GELU follows)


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


def plain_product(weight: Tensor, bias: Tensor | None, gelu: bool) -> Linear:
    if gelu:
        return lambda x: torch.ops.aten.gelu_(functional.linear(x, weight, bias))
    return lambda x: functional.linear(x, weight, bias)


def gelu_inside_product(weight: Tensor, bias: Tensor | None, gelu: bool) -> Linear:
    """On a GPU this saves a pass over the widest activations. Its GELU is tanh's approximation, within 5e-4."""
    if gelu and bias is not None:
        return lambda x: torch._addmm_activation(bias, x, weight.T, use_gelu=True)
    return plain_product(weight, bias, gelu)


def onednn_product(weight: Tensor, bias: Tensor | None, gelu: bool) -> Linear:
    packed = torch.ops.mkldnn._reorder_linear_weight(weight, 1024)
    fused: tuple[str, list[float], str] = ("gelu", [], "none") if gelu else ("none", [], "")
    return lambda x: torch.ops.mkldnn._linear_pointwise(x, packed, bias, *fused)


def native_product(weight: Tensor, bias: Tensor | None, gelu: bool) -> Linear:
    """In fp32. With AVX2 alone, it is a quarter faster than oneDNN's."""
    from qe_ray.engine.native import float_products

    return float_products.layer(weight, bias, gelu)


def fastest_product(device: torch.device, dtype: torch.dtype) -> Product:
    candidates: list[Product] = []
    if device.type == "cpu":
        if has_avx2_only() and dtype == torch.float32:
            candidates.append(native_product)
        if has_onednn():
            candidates.append(onednn_product)
    elif device.type == "cuda" and dtype != torch.float32:
        candidates.append(gelu_inside_product)
    return next((product for product in candidates if _works(product, device, dtype)), plain_product)


@cache
def _works(product: Product, device: torch.device, dtype: torch.dtype) -> bool:
    x, weight, bias = (random_values(*shape, device=device, dtype=dtype) for shape in ((19, 512), (48, 512), (48,)))

    def outputs(make: Product) -> Tensor:
        return torch.cat([make(weight / 32, bias, True)(x), make(weight / 32, None, False)(x)])

    return agrees(product.__name__, lambda: outputs(product), outputs(plain_product), tolerance_of(dtype))
