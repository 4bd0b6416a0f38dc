"""Attention over packed sequences: (tokens, 3, heads, size) -> (tokens, hidden).

A relative-position `bias` is (heads, 2 * reach + 1) in fp32, with a reach of at least batch.longest + BIAS_MARGIN.
The scaled logit of a query and a key gets bias[head, reach + key - query].
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from qe_ray.engine.cudnn import without_cudnn
from qe_ray.engine.packing import Batch
from qe_ray.engine.trial import agrees, kernel_module, random_values, tolerance_of

Attention = Callable[..., Tensor]  # (qkv, batch), and perhaps a bias

BIAS_MARGIN = 32  # the native kernel reads whole vectors, past a sequence's end


def bias_matrix(bias: Tensor, length: int) -> Tensor:
    """The bias of each (head, query, key) in a sequence of this length."""
    places = torch.arange(length, device=bias.device)
    return bias[:, bias.shape[1] // 2 + places - places[:, None]]


@without_cudnn
def attend_by_length(qkv: Tensor, batch: Batch, bias: Tensor | None = None) -> Tensor:
    """In plain torch. Sequences of one length need no mask."""
    outputs = []
    for start, count, length in batch.runs:
        run = qkv[start : start + count * length].unflatten(0, (count, length))
        mask = None if bias is None else bias_matrix(bias, length)[None].to(qkv.dtype)
        query, key, value = run.permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(query, key, value, attn_mask=mask)
        outputs.append(attended.transpose(1, 2).reshape(count * length, -1))
    return torch.cat(outputs) if len(outputs) > 1 else outputs[0]


def attend_flash(qkv: Tensor, batch: Batch) -> Tensor:
    """In one launch, on a recent GPU and in half precision. It takes no bias.

    The public `varlen_attn` would choose cuDNN (see the module `cudnn`), and takes seconds to import.
    """
    sequences = (batch.bounds, batch.bounds, batch.longest, batch.longest)
    attended: Tensor = torch.ops.aten._flash_attention_forward(
        *qkv.unbind(1), *sequences, dropout_p=0.0, is_causal=False, return_debug_mask=False
    )[0]
    return attended.flatten(1)


def attend_natively(qkv: Tensor, batch: Batch, bias: Tensor | None = None) -> Tensor:
    """With the engine's own kernel for the device."""
    if bias is not None and (len(bias) != qkv.shape[2] or bias.shape[1] // 2 < batch.longest + BIAS_MARGIN):
        raise ValueError(f"A bias of shape {tuple(bias.shape)} does not cover sequences of {batch.longest} tokens.")
    return kernel_module(qkv.device, "attention").attend(qkv, batch, bias)


@cache
def fastest_attention(device: torch.device, dtype: torch.dtype, head_size: int, with_bias: bool) -> Attention:
    candidates: list[Attention] = [attend_natively]
    if device.type == "cuda" and dtype != torch.float32 and not with_bias:
        candidates.append(attend_flash)  # its tiles are too large for sentences, but it needs no C compiler
    batch = Batch.pack([[0] * length for length in (70, 9, 9, 2)], device, pad_id=None)
    qkv = random_values(len(batch.ids), 3, 4, head_size, device=device, dtype=dtype)
    arguments: list[Any] = [qkv, batch]
    if with_bias:
        arguments.append(random_values(4, 2 * (batch.longest + BIAS_MARGIN) + 1, device=device))
    expected = attend_by_length(*arguments)
    for fast in candidates:
        if agrees(fast.__name__, partial(fast, *arguments), expected, tolerance_of(dtype)):
            return fast
    return attend_by_length
