"""One linear layer in int8."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from qe_ray.engine.int8.compensation import round_with_compensation
from qe_ray.engine.int8.products import Layer, RoundedWeights, fastest_int8_product, panel_shape, to_panels
from qe_ray.engine.int8.rounding import (
    ZERO,
    Rounded,
    fastest_rounding,
    largest_code,
    rotate,
    rotation_size,
    weight_type,
)

# By bits. Compensation's cost grows with the cube of the inputs, and its gain shrinks as the bits grow.
_MOST_COMPENSATED_INPUTS = {7: 4096, 8: 1024}
_CHUNK_ROWS = 64  # that fit the cache together
_FLOOR = 0.1  # a channel that is quiet on the fixed text counts as this share of the median one, at least


class Int8Linear:
    """Takes and gives fp32. It gets its `state` from a cache, or from two passes of the fixed text."""

    def __init__(self, weights: Sequence[Tensor], biases: Sequence[Tensor] | None, gelu: bool, bits: int) -> None:
        """With 10 `bits`, the sums of up to 8,192 inputs fit an int32."""
        self.bits = bits
        self.outputs, self.inputs = sum(len(part) for part in weights), weights[0].shape[1]
        self.state: list[Tensor] = []
        self.first_tokens: Tensor | None = None  # set while the fixed text passes: true for each sequence's first
        self._weights, self._biases, self._gelu = weights, biases, gelu
        self._rounding = fastest_rounding(self.inputs, bits)
        self._exact_means: Tensor | None = None
        self.multiply: Layer | None = None

    def __call__(self, x: Tensor) -> Tensor:
        x = x.contiguous()
        if self.multiply:
            return self.multiply(self.round(x))
        if self._exact_means is None:
            return self._observe(x)
        return self.restore(self._fit(x, self._exact_means))(self.round(x))

    def round(self, x: Tensor) -> Rounded:
        centres, factors = self.state[:2]
        return self._rounding(x, centres, factors, self.bits)

    def state_layout(self) -> list[tuple[torch.dtype, tuple[int, ...]]]:
        """The centres and the channels' factors, then the fields of RoundedWeights."""
        dtype = weight_type(self.bits)
        return [
            (torch.float32, (2, self.inputs)),
            (torch.float32, (self.inputs,)),
            (dtype, panel_shape(self.outputs, self.inputs, dtype)),
            (torch.float32, (self.outputs,)),
            (torch.float32, (2, self.outputs)),
        ]

    def restore(self, state: list[Tensor]) -> Layer:
        weights = RoundedWeights(*state[2:])
        self.state, self._weights = state, []  # the original weights are unmapped
        product = fastest_int8_product(weights.panels.shape[2], self.inputs, self.bits, self._gelu)
        self.multiply = product(weights, self._gelu)
        return self.multiply

    def _observe(self, x: Tensor) -> Tensor:
        """Gives the exact output, and notes its means. Fitting holds the rounded layer to them."""
        output = functional.linear(x.double(), torch.cat([part.double() for part in self._weights]))
        if self._biases:
            output += torch.cat(list(self._biases))
        self._exact_means = self._means(output)
        return (functional.gelu(output) if self._gelu else output).float()

    def _fit(self, x: Tensor, biases: Tensor) -> list[Tensor]:
        weight, x = torch.cat([part.float() for part in self._weights]), x.double()
        centres = self._means(x)
        deviations = x - centres[self._classes(x)]
        # Random signs keep the rotation from gathering what all channels share into a single one.
        signs = torch.from_numpy(np.random.RandomState(0).choice([-1.0, 1.0], self.inputs))
        scales = (signs * (_spread(deviations) / _spread(weight)).sqrt()).float()
        codes, steps, _ = self._rounding(weight, torch.zeros_like(centres), scales, self.bits)
        matrix = (codes - ZERO).view(weight_type(self.bits))
        if self.inputs <= _MOST_COMPENSATED_INPUTS.get(self.bits, 0):
            in_steps = _rotated(weight, scales) / steps[:, None]
            matrix = round_with_compensation(in_steps, _rotated(deviations, 1 / scales), largest_code(self.bits))
            matrix = matrix.to(weight_type(self.bits))
        return [centres, 1 / scales, *to_panels(matrix, steps / rotation_size(self.inputs), biases)]

    def _means(self, rows: Tensor) -> Tensor:
        """Of ordinary tokens, and of first ones. In fp64, the order of a sum rarely changes a bit of the result."""
        is_first = self._classes(rows) == 1
        firsts = rows[is_first] if is_first.any() else rows
        return torch.stack([rows[~is_first].mean(0), firsts.mean(0)]).float()

    def _classes(self, rows: Tensor) -> Tensor:
        if self.first_tokens is None:
            raise RuntimeError("This int8 layer has not been calibrated: see qe_ray.engine.int8.calibration.")
        if len(rows) != len(self.first_tokens):  # they are not the batch's tokens
            return torch.zeros(len(rows), dtype=torch.long)
        return self.first_tokens.long()


def _rotated(rows: Tensor, factors: Tensor) -> Tensor:
    return torch.cat([rotate(part.float() * factors) for part in rows.split(_CHUNK_ROWS)])


def _spread(rows: Tensor) -> Tensor:
    """The root mean square of each column, kept away from zero."""
    squares = torch.stack([part.double().square().sum(0) for part in rows.split(_CHUNK_ROWS)]).sum(0) / len(rows)
    return (squares + _FLOOR**2 * squares.median() + 1e-12).sqrt()
