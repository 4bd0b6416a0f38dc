"""One linear layer in int8."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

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

_MOST_COMPENSATED_INPUTS = 1024  # the fixed text has about as many tokens, and the cost grows with the cube
_CHUNK_ROWS = 64  # that fit the cache together
_FLOOR = 0.1  # a channel that is quiet on the fixed text counts as this share of the median one, at least


class Int8Linear:
    """Takes and gives fp32. It gets its `state` from a cache, or by fitting itself to its first input."""

    def __init__(self, weights: Sequence[Tensor], biases: Sequence[Tensor] | None, gelu: bool, bits: int) -> None:
        """With 10 `bits`, the sums of up to 8,192 inputs fit an int32."""
        self.bits = bits
        self.outputs, self.inputs = sum(len(part) for part in weights), weights[0].shape[1]
        self.state: list[Tensor] = []
        self.first_tokens: Tensor | None = None  # set while the fixed text passes: true for each sequence's first
        self._weights, self._biases, self._gelu = weights, biases, gelu
        self._rounding = fastest_rounding(self.inputs, bits)
        self.multiply: Layer | None = None

    def __call__(self, x: Tensor) -> Tensor:
        x = x.contiguous()
        multiply = self.multiply or self.restore(self._fit(x))
        return multiply(self.round(x))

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

    def _fit(self, x: Tensor) -> list[Tensor]:
        """Sums are taken in fp64, so that their order, which depends on the threads, rarely changes a bit."""
        if self.first_tokens is None:
            raise RuntimeError("This int8 layer has not been calibrated: see qe_ray.engine.int8.calibration.")
        weight, x = torch.cat([part.float() for part in self._weights]), x.double()
        if len(x) == len(self.first_tokens):
            centres = torch.stack([x[~self.first_tokens].mean(0), x[self.first_tokens].mean(0)]).float()
            deviations = x - centres[self.first_tokens.long()]
        else:  # its rows are not the batch's tokens
            centres = x.mean(0).repeat(2, 1).float()
            deviations = x - centres[0]

        biases = torch.cat([centres.double() @ rows.double().T for rows in weight.split(_CHUNK_ROWS)], dim=1)
        if self._biases:
            biases += torch.cat(list(self._biases))
        # Random signs keep the rotation from gathering what all channels share into a single one.
        signs = torch.from_numpy(np.random.RandomState(0).choice([-1.0, 1.0], self.inputs))
        scales = (signs * (_spread(deviations) / _spread(weight)).sqrt()).float()
        codes, steps, _ = self._rounding(weight, torch.zeros_like(centres), scales, self.bits)
        matrix = (codes - ZERO).view(weight_type(self.bits))
        if self.bits <= 8 and self.inputs <= _MOST_COMPENSATED_INPUTS:
            in_steps = _rotated(weight, scales) / steps[:, None]
            matrix = round_with_compensation(in_steps, _rotated(deviations, 1 / scales), largest_code(self.bits))
        return [centres, 1 / scales, *to_panels(matrix, steps / rotation_size(self.inputs), biases.float())]


def _rotated(rows: Tensor, factors: Tensor) -> Tensor:
    return torch.cat([rotate(part.float() * factors) for part in rows.split(_CHUNK_ROWS)])


def _spread(rows: Tensor) -> Tensor:
    """The root mean square of each column, kept away from zero."""
    squares = torch.stack([part.double().square().sum(0) for part in rows.split(_CHUNK_ROWS)]).sum(0) / len(rows)
    return (squares + _FLOOR**2 * squares.median() + 1e-12).sqrt()
