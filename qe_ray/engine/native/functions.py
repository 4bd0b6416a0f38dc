"""Functions of vectors that several kernels use."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import reduce

import numpy as np
from numpy.polynomial import chebyshev

from qe_ray.engine.native.language import FLOATS, LANES, WORDS, Code, Value, Variable

# Adding this to a float leaves its nearest integer in the lowest bits.
ROUNDER = 1.5 * 2**23

_TASK_ROWS = 8
_GELU_REACH = 4.5  # further from zero, GELU and ReLU differ by under 2e-5


def row_tasks(rows: int) -> int:
    """The number of tasks of a kernel that loops over `rows_of_task`."""
    return -(-rows // _TASK_ROWS)


def rows_of_task(code: Code, rows: Value) -> Iterator[Value]:
    first = code.task * _TASK_ROWS
    return code.range(first, (first + _TASK_ROWS).at_most(rows))


def row_sum(code: Code, width: int, term: Callable[[Value], Value]) -> Value:
    """Adds up `term(column)` along a row, and gives the sum in every lane. Four sums run side by side."""
    sums = [Variable(code.constant(0.0)) for _ in range(math.gcd(4, width // LANES))]
    for column in code.range(0, width, len(sums) * LANES):
        for number, total in enumerate(sums):
            total.value += term(column + number * LANES)
    return reduce(Value.__add__, [total.value for total in sums]).across(Value.__add__)


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """The constant term comes first."""
    result = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = result * x + coefficient
    return result


def power_of_two(x: Value) -> Value:
    """2^x for x <= 0, to float32's precision: a Taylor series for the fraction, and the rest in the exponent's bits."""
    x = x.at_least(-100.0)
    rounded = x + ROUNDER
    series = polynomial(x - (rounded - ROUNDER), [math.log(2) ** n / math.factorial(n) for n in range(8)])
    return series * ((rounded.viewed_as(WORDS) + 127) << 23).viewed_as(FLOATS)


def gelu(x: Value) -> Value:
    """Within 1e-4: ReLU, less a polynomial for the gap between the two, which depends on |x| alone."""
    return x.at_least(0.0) - polynomial(abs(x).at_most(_GELU_REACH) * (2 / _GELU_REACH) - 1.0, _GELU_GAP)


def _gelu_gap(position: float) -> float:
    """Positions from -1 to 1 stand for |x| from 0 to _GELU_REACH."""
    distance = (position + 1) * _GELU_REACH / 2
    return distance * math.erfc(distance / math.sqrt(2)) / 2


_GELU_GAP = chebyshev.cheb2poly(chebyshev.chebinterpolate(np.vectorize(_gelu_gap), 10)).tolist()


def transposed(rows: list[Value]) -> list[Value]:
    """Of a 16 x 16 matrix. Interleaving the upper rows with the lower ones four times transposes it."""
    half = LANES // 2
    patterns = [[start + lane // 2 + LANES * (lane % 2) for lane in range(LANES)] for start in (0, half)]
    for _ in range(4):
        rows = [rows[row].shuffled(pattern, rows[row + half]) for row in range(half) for pattern in patterns]
    return rows
