"""The bytes a token that a GPU would move between products and attention, counted on torch's meta device.

Nothing is computed or timed. Each operator is charged with one pass over each of its inputs and outputs.
"""

from collections import deque
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from qe_ray.engine.attention import Attention, attend_flash
from qe_ray.engine.encoder import Encoder
from qe_ray.engine.kernels import Kernels, Norm
from qe_ray.engine.layout import EncoderSettings, encoder_shapes
from qe_ray.engine.products import gelu_inside_product

LARGE = EncoderSettings("XLM-RoBERTa", 24, 1024, 16, 4096, 250002, 514, 1, 1e-5, "gelu", "absolute")


@torch.library.custom_op("qe_ray_benchmarks::fused_norm", mutates_args=())
def _fused_norm(residual: Tensor, update: Tensor) -> Tensor:
    """Has the inputs and output of the Triton kernel after a post-norm sum. That cannot run on the meta device."""
    return torch.empty_like(residual, dtype=torch.half)


_fused_norm.register_fake(_fused_norm._init_fn)


class _UnfusedKernels(Kernels):
    def attention(self, head_size: int, with_bias: bool = False) -> Attention:
        return attend_flash


class _FusedKernels(_UnfusedKernels):
    def __init__(self, device: str, precision: str) -> None:
        super().__init__(device, precision)
        self.product = gelu_inside_product

    def norm(self, weight: Tensor, bias: Tensor, eps: float, pre_norm: bool) -> Norm:
        return lambda residual, update: (_fused_norm(residual, update),) * 2


def meta_kernels(fused: bool) -> Kernels:
    """What a GPU would choose in fp16 if its fused kernels worked, or if they did not."""
    return _FusedKernels("meta", "fp16") if fused else _UnfusedKernels("meta", "fp16")


class _Counter(TorchDispatchMode):
    total = 0

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = operator(*args, **kwargs or {})
        name = str(operator)
        if "index_select" in name:  # it reads only the rows that it gives
            self.total += 2 * result.nbytes
        elif not operator.is_view and not any(word in name for word in ("addmm", "attn", "attention")):
            self.total += sum(leaf.nbytes for leaf in tree_leaves((args, result)) if isinstance(leaf, Tensor))
        return result


def bytes_per_token(fused: bool, shape: EncoderSettings = LARGE) -> float:
    weights: Any = {name: torch.empty(size, device="meta") for name, size in encoder_shapes(shape, 1).items()}
    encoder = Encoder(shape, weights, "", meta_kernels(fused), shape.layers, None)
    batch = encoder.pack([[0] * 64] * 512)
    with _Counter() as counter:
        deque(encoder.layers(batch, firsts_only=False), maxlen=0)
    return counter.total / len(batch.ids)


if __name__ == "__main__":
    for label, is_fused in (("plain torch", False), ("fused", True)):
        print(f"{label}: {bytes_per_token(is_fused) / 1e6:.2f} MB a token")
