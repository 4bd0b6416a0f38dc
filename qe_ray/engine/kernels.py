"""The steps of a transformer that depend on the device and the precision: linear layers, norms and attention."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from qe_ray.engine.attention import Attention, fastest_attention
from qe_ray.engine.int8.layer import Int8Linear
from qe_ray.engine.norms import fastest_norm
from qe_ray.engine.products import Linear, cpu_multiplies, fastest_product

# (residual stream, a sublayer's output) -> (the new stream, the next sublayer's input)
Norm = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]

# What goes into a linear layer and comes out of it. An int8 layer rounds its own input.
DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16, "int8": torch.float32}


class Kernels:
    """Builds one model's layers from the fastest kernels that work here. int8 layers must then be calibrated."""

    def __init__(self, device: str, precision: str) -> None:
        self.device, self.precision, self.dtype = torch.device(device), precision, DTYPES[precision]
        # Without half-precision instructions, multiplying the rounded values in fp32 gives the same
        # arithmetic many times faster than torch's fallback.
        emulated = self.device.type == "cpu" and not cpu_multiplies(self.dtype)
        self.product_dtype = torch.float32 if emulated else self.dtype
        self.product = fastest_product(self.device, self.product_dtype)
        self.int8_layers: list[Int8Linear] = []

    def exact(self, stored: Tensor) -> Tensor:
        """A weight in fp32 on the device. It is a copy, so that its file need not stay mapped."""
        return stored.to(self.device, torch.float32, copy=True)

    def operand(self, values: Tensor) -> Tensor:
        return values.to(self.dtype).to(self.product_dtype)

    def linear(
        self,
        weights: Sequence[Tensor],
        biases: Sequence[Tensor] | None = None,
        gelu: bool = False,
        bits: int | None = 8,
    ) -> Linear:
        """One product for the stacked layers, then GELU if asked.

        Only int8 heeds `bits`, the size of the integers that this layer rounds to. None keeps it in fp32.
        """
        if self.precision == "int8" and bits:
            self.int8_layers.append(Int8Linear(weights, biases, gelu, bits))
            return self.int8_layers[-1]
        layer = self.product(self._stack(weights), self._stack(biases) if biases else None, gelu)
        return lambda x: layer(self.operand(x))

    def norm(self, weight: Tensor, bias: Tensor, eps: float, pre_norm: bool) -> Norm:
        """A residual sum and a layer norm: see `norms.add_and_norm`."""
        function = fastest_norm(self.device, self.product_dtype, len(weight), eps, pre_norm)
        return lambda residual, update: function(residual, update, weight, bias, eps, pre_norm, self.product_dtype)

    def attention(self, head_size: int, with_bias: bool = False) -> Attention:
        """For what `linear` gives: see the module `attention`."""
        return fastest_attention(self.device, self.product_dtype, head_size, with_bias)

    def _stack(self, parts: Sequence[Tensor]) -> Tensor:
        moved = [self.operand(part.to(self.device)).contiguous() for part in parts]
        return torch.cat(moved) if len(moved) > 1 else moved[0]
