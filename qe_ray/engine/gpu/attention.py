"""Attention over packed sequences in one launch. Unlike flash attention, it has tiles that suit sentences."""

from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from qe_ray.engine.gpu import LAUNCH_OPTIONS
from qe_ray.engine.packing import Batch


class _Tiling(NamedTuple):
    queries: int
    keys: int
    warps: int
    stages: int


# By the bytes of a value. With larger tiles, fp32 spills its registers.
_TILINGS = {2: _Tiling(64, 32, 4, 3), 4: _Tiling(32, 16, 4, 2)}


def attend(qkv: Tensor, batch: Batch, bias: Tensor | None) -> Tensor:
    """See the module `attention`."""
    tokens, _, heads, size = qkv.shape
    attended = qkv.new_empty(tokens, heads * size)
    queries, keys, warps, stages = _TILINGS[qkv.itemsize]
    tiles = triton.cdiv(batch.longest, queries)
    reach = 0 if bias is None else bias.shape[1] // 2
    padded_size = max(16, triton.next_power_of_2(size))
    grid = ((len(batch.bounds) - 1) * heads * tiles,)
    arguments = (qkv.contiguous(), batch.bounds, bias, attended, tiles, reach)
    constants = (heads, size, padded_size, queries, keys)
    kernel[grid](*arguments, *constants, num_warps=warps, num_stages=stages, **LAUNCH_OPTIONS)
    return attended


@triton.jit(do_not_specialize=["tiles", "reach"])
def kernel(  # type: ignore[no-untyped-def]
    qkv,
    bounds,
    bias,
    attended,
    tiles,
    reach,
    heads: tl.constexpr,
    size: tl.constexpr,
    padded_size: tl.constexpr,
    tile_queries: tl.constexpr,
    tile_keys: tl.constexpr,
):
    """One tile of queries, for one head of one sequence. The softmax is brought up to date with each tile of keys."""
    program = tl.program_id(0)
    tile, head, sequence = program % tiles, program // tiles % heads, program // (tiles * heads)
    start = tl.load(bounds + sequence)
    length = tl.load(bounds + sequence + 1) - start
    if tile * tile_queries >= length:
        return
    width: tl.constexpr = heads * size
    channels = tl.arange(0, padded_size)[None, :]
    first_token = qkv + start.to(tl.int64) * 3 * width + head * size + channels
    queries = tile * tile_queries + tl.arange(0, tile_queries)[:, None]
    is_query = (queries < length) & (channels < size)
    query = tl.load(first_token + queries * 3 * width, is_query, 0.0)

    highest = tl.full((tile_queries,), -float("inf"), tl.float32)
    total = tl.zeros((tile_queries,), tl.float32)
    sums = tl.zeros((tile_queries, padded_size), tl.float32)
    for first_key in range(0, length, tile_keys):
        keys = first_key + tl.arange(0, tile_keys)
        is_key = (keys[:, None] < length) & (channels < size)
        key = tl.load(first_token + keys[:, None] * 3 * width + width, is_key, 0.0)
        value = tl.load(first_token + keys[:, None] * 3 * width + 2 * width, is_key, 0.0)
        logits = tl.dot(query, tl.trans(key), input_precision="ieee") * size**-0.5
        if bias is not None:
            is_pair = (queries < length) & (keys[None, :] < length)
            logits += tl.load(bias + head * (2 * reach + 1) + reach + keys[None, :] - queries, is_pair, 0.0)
        logits = tl.where(keys[None, :] < length, logits, -float("inf"))
        new_highest = tl.maximum(highest, tl.max(logits, 1))
        weights, fade = tl.exp(logits - new_highest[:, None]), tl.exp(highest - new_highest)
        total = total * fade + tl.sum(weights, 1)
        sums = tl.dot(weights.to(value.dtype), value, sums * fade[:, None], input_precision="ieee")
        highest = new_highest
    places = (start.to(tl.int64) + queries) * width + head * size + channels
    tl.store(attended + places, (sums / total[:, None]).to(attended.dtype.element_ty), is_query)
