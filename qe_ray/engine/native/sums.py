"""The sums of a product, for a few rows and one panel of weights. With integers they are exact.

A *group* of inputs is one float, two 16-bit numbers or four bytes. One instruction of AVX-512 VNNI multiplies it by 16
groups of weights, and adds the results to 16 sums. With AVX2 alone that takes two instructions for 16-bit numbers, and
three for bytes. The first of those three adds in 16 bits, and can overflow unless the bytes hold at most 7 bits. Those
leave room to add two groups' results before they are widened, so *doubled* groups take five instructions for two.

A *paired* product takes the groups in threes, and applies Winograd's identity (1968) to the first two:

    x₀w₀ + x₁w₁ = (x₀ + w₁)(x₁ + w₀) - x₀x₁ - w₀w₁

Two additions then replace a multiplication, and a processor with adders to spare does them meanwhile. The third
group keeps the multipliers as busy as the adders. The sums in brackets need a bit to spare, so 8 bits cannot be paired.
Of the last two terms, one depends on the row alone (`pair_rows`) and the other on the weights alone (`sums_of_zeros`).
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import chain
from typing import NamedTuple

import torch

from qe_ray.engine.int8.rounding import ZERO
from qe_ray.engine.native.compiler import Kernel, features
from qe_ray.engine.native.functions import rows_of_task
from qe_ray.engine.native.language import (
    BYTES,
    HALVES,
    LANES,
    WORDS,
    Code,
    Pointer,
    Value,
    Variable,
    require_whole_vectors,
)

_FLOATS_IN_A_RUN = 256  # a single run of 4,096 additions would round four times as badly


class Panel(NamedTuple):
    """The shape of the weights that a task reads."""

    outputs: int
    groups: int  # of inputs
    dtype: torch.dtype
    paired_groups: int = 0  # the first ones, which are taken in threes
    doubled_groups: int = 0  # or else in twos

    @property
    def has_bytes(self) -> bool:
        return self.dtype == torch.int8

    @property
    def steps(self) -> int:
        return self.groups - self.paired_groups * 2 // 3 - self.doubled_groups // 2

    @property
    def zeros(self) -> int:
        """A group of codes that stand for 0."""
        return ZERO * (0x01010101 if self.has_bytes else 0x00010001)


def tile_sums(
    rows: Sequence[Pointer], weights: Pointer, panel: Panel, each_step: Callable[[], None] = lambda: None
) -> list[list[Value]]:
    """For each row, a vector for each 16 outputs. The pointers address whole groups, so integers are seen as int32."""
    if panel.dtype.is_floating_point and panel.groups > _FLOATS_IN_A_RUN:
        return _sums_of_runs(rows, weights, panel, each_step)
    code, columns = weights.code, range(0, panel.outputs, LANES)
    zero = code.constant(0.0) if panel.dtype.is_floating_point else code.constant(0, WORDS)
    sums = [[Variable(zero) for _ in columns] for _ in rows]

    def weights_of(group: Value) -> list[Value]:
        return [(weights + group * panel.outputs)[column] for column in columns]

    def add_group(group: Value) -> None:
        vectors = weights_of(group)
        for row, row_sums in zip(rows, sums, strict=True):
            codes = row.item(group).spread()
            for total, vector in zip(row_sums, vectors, strict=True):
                _add_products(total, codes, vector, panel)

    def operands_of_two(group: Value) -> Iterator[tuple[Variable, Value, Value, Value, Value]]:
        """Each sum, with its x₀, w₀, x₁ and w₁ from this group and the next."""
        firsts, seconds = weights_of(group), weights_of(group + 1)
        for row, row_sums in zip(rows, sums, strict=True):
            x0, x1 = row.item(group).spread(), row.item(group + 1).spread()
            for total, w0, w1 in zip(row_sums, firsts, seconds, strict=True):
                yield total, x0, w0, x1, w1

    if panel.paired_groups:
        for group in code.range(0, panel.paired_groups, 3):
            each_step()
            for total, x0, w0, x1, w1 in operands_of_two(group):
                _add_products(total, _add_codes(x0, w1, panel), _add_codes(x1, w0, panel), panel)
            add_group(group + 2)
    if panel.doubled_groups:
        for group in code.range(0, panel.doubled_groups, 2):
            each_step()
            for total, x0, w0, x1, w1 in operands_of_two(group):
                total.value += _widened(x0.dot_bytes(w0) + x1.dot_bytes(w1))
    for group in code.range(panel.paired_groups + panel.doubled_groups, panel.groups):
        each_step()
        add_group(group)
    return [[total.value for total in row_sums] for row_sums in sums]


def _sums_of_runs(
    rows: Sequence[Pointer], weights: Pointer, panel: Panel, each_step: Callable[[], None]
) -> list[list[Value]]:
    code = weights.code
    totals = [[Variable(code.constant(0.0)) for _ in range(0, panel.outputs, LANES)] for _ in rows]

    def add_run(start: Value | int, length: int) -> None:
        run = panel._replace(groups=length)
        sums = tile_sums([row + start for row in rows], weights + start * panel.outputs, run, each_step)
        for total, vector in zip(chain(*totals), chain(*sums), strict=True):
            total.value += vector

    rest = panel.groups % _FLOATS_IN_A_RUN
    for start in code.range(0, panel.groups - rest, _FLOATS_IN_A_RUN):
        add_run(start, _FLOATS_IN_A_RUN)
    if rest:
        add_run(panel.groups - rest, rest)
    return [[total.value for total in row_totals] for row_totals in totals]


@cache
def row_of_zeros(panel: Panel) -> torch.Tensor:
    """The codes that stand for 0, as `tile_sums` reads them: each x₁ is signed, and so is stored without ZERO."""
    row = torch.full([panel.groups], panel.zeros).int()
    row[1 : panel.paired_groups : 3] = 0
    return row


@Kernel
def sums_of_zeros(code: Code, zeros: Pointer, weights: Pointer, offsets: Pointer, panel: Panel) -> None:
    """What a row of zeros adds up to, and so what each sum is too large by. A task is one panel."""
    first_output = code.task * panel.outputs
    (sums,) = tile_sums([zeros], weights + first_output * panel.groups, panel)
    for number, total in enumerate(sums):
        offsets[first_output + number * LANES] = total


@Kernel
def pair_rows(
    code: Code, codes: Pointer, zeros: Pointer, paired: Pointer, row_terms: Pointer, rows: Value, panel: Panel
) -> None:
    """Copies the codes with ZERO taken from each x₁, and adds up each row's x₀x₁."""
    require_whole_vectors(panel.groups)
    for row in rows_of_task(code, rows):
        total, previous = Variable(code.constant(0, WORDS)), Variable(code.constant(0, WORDS))
        for start in code.range(0, panel.groups, LANES):
            groups, is_x1 = codes[row * panel.groups + start], zeros[start].equals(0)
            signed = (_each_code(groups, panel) - _each_code(groups.like(panel.zeros), panel)).viewed_as(WORDS)
            paired[row * panel.groups + start] = is_x1.choose(signed, groups)
            neighbours = previous.value.shuffled(range(LANES - 1, 2 * LANES - 1), groups)  # x₀ in the lane of its x₁
            _add_products(total, neighbours, is_x1.choose(signed, 0), panel)
            previous.value = groups
        row_terms.set_item(row, total.value.across(Value.__add__))


def _add_products(total: Variable, inputs: Value, weights: Value, panel: Panel) -> None:
    """Among bytes, the inputs are unsigned and the weights signed."""
    if panel.dtype.is_floating_point:
        total.value += inputs * weights
    elif features().get("avx512vnni"):
        instruction = "vpdpbusd" if panel.has_bytes else "vpdpwssd"
        total.value = inputs.code.intrinsic(f"llvm.x86.avx512.{instruction}.512", WORDS, total.value, inputs, weights)
    elif panel.has_bytes:
        total.value += _widened(inputs.dot_bytes(weights))
    else:
        total.value += inputs.dot_halves(weights)


def _widened(halves: Value) -> Value:
    return halves.dot_halves(halves.code.constant(1, HALVES))


def _add_codes(left: Value, right: Value, panel: Panel) -> Value:
    return (_each_code(left, panel) + _each_code(right, panel)).viewed_as(WORDS)


def _each_code(groups: Value, panel: Panel) -> Value:
    return groups.viewed_as(BYTES if panel.has_bytes else HALVES)
