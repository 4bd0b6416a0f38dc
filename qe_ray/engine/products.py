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

# With AVX2, oneDNN's 1x1 convolution is a fifth faster than its matrix product. Rows go in as images of one width,
# because it repacks the weights for most others. It seldom does for the narrow image's multiples, which suit few rows.
AVX2_TILE, _NARROW_TILE = 192, 48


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


def rows_to_fill_tiles(rows: int) -> int:
    return -rows % (_NARROW_TILE if rows < AVX2_TILE else AVX2_TILE)


def tiled_product(weight: Tensor, bias: Tensor | None, gelu: bool) -> Linear:
    """The rows must fill whole tiles."""
    geometry, width = ([0, 0], [1, 1], [1, 1], 1), weight.shape[1]
    packed = torch.ops.mkldnn._reorder_convolution_weight(weight[..., None, None], *geometry, [8, width, 1, AVX2_TILE])

    def layer(x: Tensor) -> Tensor:
        images = x.view(-1, 1, min(len(x), AVX2_TILE), width).permute(0, 3, 1, 2)
        result = torch.ops.mkldnn._convolution_pointwise(images, packed, bias, *geometry, "none", [], "")
        rows = result.permute(0, 2, 3, 1).reshape(len(x), -1)
        return torch.ops.aten.gelu_(rows) if gelu else rows

    return layer


def fastest_product(device: torch.device, dtype: torch.dtype, may_tile: bool = True) -> Product:
    candidates: list[Product] = []
    if device.type == "cpu" and has_onednn():
        if may_tile and has_avx2_only() and dtype == torch.float32:
            candidates.append(tiled_product)
        candidates.append(onednn_product)
    elif device.type == "cuda" and dtype != torch.float32:
        candidates.append(gelu_inside_product)
    return next((product for product in candidates if _works(product, device, dtype)), plain_product)


@cache
def _works(product: Product, device: torch.device, dtype: torch.dtype) -> bool:
    x, weight, bias = (
        random_values(*shape, device=device, dtype=dtype) for shape in ((AVX2_TILE, 64), (48, 64), (48,))
    )

    def outputs(make: Product) -> Tensor:
        return torch.cat([make(weight / 16, bias, True)(x), make(weight / 16, None, False)(x)])

    return agrees(product.__name__, lambda: outputs(product), outputs(plain_product), tolerance_of(dtype))
