"""Attention over packed sequences, in fp32. A task is one head of one sequence.

torch's kernel calls a general matrix product for each such head, which costs more than the arithmetic does.
"""

import math
from collections.abc import Iterator

from torch import Tensor

from qe_ray.engine.native.compiler import Kernel, features
from qe_ray.engine.native.functions import power_of_two, transposed
from qe_ray.engine.native.language import LANES, Code, Pointer, Value, Variable, require_whole_vectors
from qe_ray.engine.native.memory import empty
from qe_ray.engine.packing import Batch

_TO_BASE_TWO = math.log2(math.e)  # softmax is computed in powers of two


def attend(qkv: Tensor, batch: Batch, bias: Tensor | None) -> Tensor:
    """(tokens, 3, heads, size) -> (tokens, hidden)."""
    tokens, _, heads, size = qkv.shape
    require_whole_vectors(size)
    attended = empty(tokens, heads * size, dtype=qkv.dtype)
    # The sums of one step must fit the registers: AVX-512 has 32 vectors of them, and others have 8.
    rows, vectors = (8, 2) if features().get("avx512f") else (4, 1)
    scratch = (batch.longest + 2 * LANES) * (3 * size + rows) + rows * LANES
    tasks = (len(batch.bounds) - 1) * heads
    arguments = (qkv, batch.bounds, attended, heads, bias, 0 if bias is None else bias.shape[1])
    _attend(tasks, *arguments, scratch=scratch, size=size, rows=rows, vectors=vectors)
    return attended


@Kernel
def _attend(
    code: Code,
    qkv: Pointer,
    bounds: Pointer,
    attended: Pointer,
    heads: Value,
    bias: Pointer | None,
    bias_width: Value,
    size: int,
    rows: int,
    vectors: int,
) -> None:
    hidden, sequence, head = heads * size, code.task // heads, code.task % heads
    start = code.integer(bounds.item(sequence))
    length = code.integer(bounds.item(sequence + 1)) - start
    padded = (length + (LANES - 1)) // LANES * LANES
    qkv += start * (3 * hidden) + head * size
    attended += start * hidden + head * size

    # The head's numbers are copied side by side, the keys transposed. The last token repeats as padding.
    queries, keys, values, weights = (code.scratch + padded * (size * part) for part in range(4))
    shares = weights + padded * rows
    for token in code.range(0, padded):
        stored = qkv + token.at_most(length - 1) * (3 * hidden)
        for column in range(0, size, LANES):
            queries[token * size + column] = stored[column] * (_TO_BASE_TWO / math.sqrt(size))
            keys[token // LANES * (LANES * size) + (token % LANES + column) * LANES] = stored[hidden + column]
            values[token * size + column] = stored[2 * hidden + column]
    for square in code.range(0, padded * size, LANES * LANES):
        for lane, vector in enumerate(transposed([keys[square + row * LANES] for row in range(LANES)])):
            keys[square + lane * LANES] = vector

    def product(left: Pointer, stride: Value | int, right: list[Pointer], step: int, depth: Value | int) -> list:
        """Some rows of `left` times some vectors of columns, each of which goes on `step` floats later."""
        sums = [[Variable(code.constant(0.0)) for _ in right] for _ in range(rows)]
        for inner in code.range(0, depth):
            columns = [pointer[inner * step] for pointer in right]
            for row in range(rows):
                factor = left.item(inner + row * stride).spread()
                for total, vector in zip(sums[row], columns, strict=True):
                    total.value += factor * vector
        return [[total.value for total in row] for row in sums]

    def column_groups(width: Value) -> Iterator[list[Value]]:
        """As many vectors at a time as fit the registers, and then the rest singly."""
        whole = width // (vectors * LANES) * (vectors * LANES)
        for first in code.range(0, whole, vectors * LANES):
            yield [first + vector * LANES for vector in range(vectors)]
        for first in code.range(whole, width, LANES):
            yield [first]

    for query in code.range(0, length, rows):
        for group in column_groups(padded):
            logits = product(queries + query * size, size, [keys + key * size for key in group], LANES, size)
            for key, key_logits in zip(group, zip(*logits, strict=True), strict=True):
                is_real = code.lanes_below(length - key)
                for row, logit in enumerate(key_logits):
                    if bias is not None:
                        distance = key - (query + row).at_most(length - 1)
                        logit += bias[head * bias_width + bias_width // 2 + distance] * _TO_BASE_TWO
                    weights[key + padded * row] = is_real.choose(logit, -math.inf)
        _exponentiate(code, [weights + padded * row for row in range(rows)], length, shares)
        for group in column_groups(code.integer(size)):
            mixed = product(weights, padded, [values + channel for channel in group], size, length)
            for row in range(rows):
                target = attended + (query + row).at_most(length - 1) * hidden
                for channel, vector in zip(group, mixed[row], strict=True):
                    target[channel] = vector * shares[row * LANES]


def _exponentiate(code: Code, rows: list[Pointer], length: Value, shares: Pointer) -> None:
    """Softmax in place, but for the division: `shares` gets one over each row's sum."""
    largest = [Variable(row[0]) for row in rows]
    for key in code.range(LANES, length, LANES):
        for row, running in zip(rows, largest, strict=True):
            running.value = running.value.at_least(row[key])
    peaks = [running.value.across(Value.at_least) for running in largest]
    sums = [Variable(code.constant(0.0)) for _ in rows]
    for key in code.range(0, length, LANES):
        for row, peak, total in zip(rows, peaks, sums, strict=True):
            row[key] = weight = power_of_two(row[key] - peak)
            total.value += weight
    for number, total in enumerate(sums):
        shares[number * LANES] = 1.0 / total.value.across(Value.__add__)
