"""Products of rounded rows and rounded weights. Each function here takes the weights, and gives the layer."""

import logging
import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from qe_ray.engine.int8.rounding import ZERO, Rounded, code_type, has_narrow_vnni_only, largest_code, weight_type
from qe_ray.engine.products import has_avx2_only, has_onednn, plain_product
from qe_ray.engine.trial import agrees, random_values

_log = logging.getLogger(__name__)

# A product reads the weights of this many outputs at a time, 4 bytes of each in turn. They fill two registers.
PANEL, GROUP_BYTES = 16 if has_avx2_only() else 32, 4


class RoundedWeights(NamedTuple):
    """What a product needs of a layer."""

    panels: Tensor  # see `to_panels`
    steps: Tensor  # of each output
    biases: Tensor  # (2, outputs): one for each centre

    def matrix(self) -> Tensor:
        return self.panels.transpose(1, 2).reshape(len(self.steps), -1)


Layer = Callable[[Rounded], Tensor]
Product = Callable[[RoundedWeights, bool], Layer]  # (weights, whether GELU follows)


def panel_shape(outputs: int, inputs: int, dtype: torch.dtype) -> tuple[int, int, int, int]:
    panel, group = math.gcd(outputs, PANEL), math.gcd(inputs, GROUP_BYTES // dtype.itemsize)
    return outputs // panel, inputs // group, panel, group


def to_panels(matrix: Tensor, steps: Tensor, biases: Tensor) -> RoundedWeights:
    """Lays out a matrix of integers in the order that the native product reads it, so that it can be used from disk."""
    panels, groups, panel, group = panel_shape(len(matrix), matrix.shape[1], matrix.dtype)
    ordered = matrix.view(panels, panel, groups, group).transpose(1, 2).contiguous()
    return RoundedWeights(ordered, steps, biases)


def float_product(weights: RoundedWeights, gelu: bool) -> Layer:
    """The same whole numbers, multiplied in fp32. It is right on any processor, and no faster than fp32."""
    multiply = plain_product(weights.matrix().float(), None, False)

    def layer(x: Rounded) -> Tensor:
        result = multiply(x.codes.float().sub_(ZERO)).mul_(weights.steps).mul_(x.steps[:, None])
        result += weights.biases.index_select(0, x.centres)
        return torch.ops.aten.gelu_(result) if gelu else result

    return layer


def native_product(weights: RoundedWeights, gelu: bool) -> Layer:
    from qe_ray.engine.native import products

    return products.layer(weights, gelu, paired=False)


def paired_product(weights: RoundedWeights, gelu: bool) -> Layer:
    """Trades a third of the multiplications for additions, which run beside them. Not for 8 bits, which overflow."""
    from qe_ray.engine.native import products

    return products.layer(weights, gelu, paired=True)


def onednn_product(weights: RoundedWeights, gelu: bool) -> Layer:
    from qe_ray.engine.native import products

    matrix = weights.matrix()
    packed = torch.ops.onednn.qlinear_prepack(matrix, [1024, matrix.shape[1]])
    unscaled = (torch.ones(len(matrix)), torch.zeros(len(matrix), dtype=torch.long))

    def layer(x: Rounded) -> Tensor:
        arguments: tuple = (x.codes, 1.0, ZERO, packed, *unscaled, None, 1.0, 0, torch.float32, "none", [], "")
        return products.finish(torch.ops.onednn.qlinear_pointwise(*arguments), x, weights, gelu)

    return layer


@cache
def fastest_int8_product(panel: int, inputs: int, bits: int, gelu: bool) -> Product:
    """Ours comes first, except on processors with AMX or the narrower AVX-VNNI, which only oneDNN uses."""
    capabilities = torch.cpu.get_capabilities()
    candidates = [native_product]
    is_amd = capabilities.get("sse4a")  # Intel's additions would take their turns with the multiplications
    if bits != 8 and is_amd:
        candidates.insert(0, paired_product)
    if code_type(bits) == torch.uint8 and has_onednn():
        is_faster = capabilities.get("amx_int8") or has_narrow_vnni_only()
        candidates.insert(0 if is_faster else len(candidates), onednn_product)
    for product in candidates:
        if _works(product, panel, inputs, bits, gelu):
            return product
    if bits == 8:
        _warn_of_no_gain()
    return float_product


def _works(product: Product, outputs: int, inputs: int, bits: int, gelu: bool) -> bool:
    """Without VNNI, pairs of products are added in 16 bits, which can overflow. These extreme values show that."""
    largest = largest_code(bits)
    codes = (ZERO + largest * random_values(19, inputs).sign()).to(code_type(bits))
    x = Rounded(codes, random_values(19).abs() / largest, torch.arange(19, dtype=torch.int32) % 2)
    matrix = (largest * random_values(outputs, inputs).sign()).to(weight_type(bits))
    steps = random_values(outputs).abs() / (math.sqrt(inputs) * largest)
    weights = to_panels(matrix, steps, random_values(2, outputs))
    expected = float_product(weights, gelu)(x)
    return agrees(f"The {bits}-bit {product.__name__}", lambda: product(weights, gelu)(x), expected, tolerance=1e-3)


@cache
def _warn_of_no_gain() -> None:
    _log.warning(
        "No exact 8-bit product works here, so int8 is computed in fp32. It takes an x86 processor with AVX2, "
        "and layers whose widths are multiples of 16. The scores are right, but "
        "--precision fp32 would be faster and more exact."
    )
