"""Centres, rescales, rotates and rounds rows: a layer's inputs, and once also its weights."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from qe_ray.engine.products import has_avx2_only
from qe_ray.engine.trial import agrees, random_values

TELLING_CHANNELS = 256  # enough to tell which centre is nearer; either would give a right result


class Rounded(NamedTuple):
    """Row i stands for (codes[i] - ZERO) * steps[i], measured from centre number centres[i]."""

    codes: Tensor  # uint8, or int16 for more than `bits_in_a_byte`
    steps: Tensor
    centres: Tensor  # int32


Rounding = Callable[[Tensor, Tensor, Tensor, int], Rounded]


def largest_code(bits: int) -> int:
    return 2 ** (bits - 1) - 1


def has_narrow_vnni_only() -> bool:
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx_vnni")) and not capabilities.get("avx512_vnni")


@cache
def bits_in_a_byte() -> int:
    """The most that this processor multiplies exactly as bytes. Without VNNI, two products of 8 bits can overflow."""
    has_wide_vnni = torch.cpu.get_capabilities().get("avx512_vnni") and not has_avx2_only()
    return 8 if has_wide_vnni or has_narrow_vnni_only() else 7


# The code that stands for 0, since processors multiply unsigned inputs by signed weights. Without VNNI, codes stay
# under 128, so that four products fit 16 bits.
ZERO = 2 ** (bits_in_a_byte() - 1)


def code_type(bits: int) -> torch.dtype:
    return torch.uint8 if bits <= bits_in_a_byte() else torch.int16


def weight_type(bits: int) -> torch.dtype:
    return torch.int8 if code_type(bits) == torch.uint8 else torch.int16


def rotation_size(width: int) -> int:
    """The number of channels that are mixed together: the largest power of two that divides the width."""
    return width & -width


def rotate(rows: Tensor) -> Tensor:
    """The Walsh-Hadamard transform. It multiplies the dot product of any two rows by `rotation_size`."""
    distance = 1
    while distance < rotation_size(rows.shape[1]):
        left, right = rows.reshape(-1, 2, distance).unbind(1)
        rows = torch.stack([left + right, left - right], 1).reshape(rows.shape)
        distance *= 2
    return rows


def round_rows(rows: Tensor, centres: Tensor, factors: Tensor, bits: int) -> Rounded:
    """Measures each row from the nearer of the two centres, and multiplies each channel by its factor."""
    usual, first = ((rows - centre) * factors for centre in centres)
    is_first = (first.square() - usual.square())[:, :TELLING_CHANNELS].sum(1) < 0
    rotated = rotate(torch.where(is_first[:, None], first, usual))
    steps = rotated.abs().amax(1).clamp(min=1e-30) / largest_code(bits)
    codes = (rotated / steps[:, None]).round() + ZERO
    return Rounded(codes.to(code_type(bits)), steps, is_first.int())


def round_natively(rows: Tensor, centres: Tensor, factors: Tensor, bits: int) -> Rounded:
    from qe_ray.engine.native import rounding

    return rounding.round_rows(rows, centres, factors, bits)


@cache
def fastest_rounding(width: int, bits: int) -> Rounding:
    rows, (usual, first, factors) = random_values(19, width), random_values(3, width)

    def outputs(function: Rounding) -> Tensor:
        codes, steps, centres = function(rows, torch.stack([usual, first]), factors, bits)
        return torch.column_stack([codes, 1000 * steps.log(), 1000 * centres])  # only a code may be off by one

    if agrees("Native rounding", lambda: outputs(round_natively), outputs(round_rows), tolerance=1):
        return round_natively
    return round_rows
