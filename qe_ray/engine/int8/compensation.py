"""Rounds weights so that their errors cancel on typical inputs, as GPTQ does (Frantar et al., 2023).

Inputs are correlated, so the weights that are not rounded yet can make up for the error of the one that just was.
"""

from __future__ import annotations

import torch
from torch import Tensor

_DAMPING = 0.3  # a short text shows the main correlations only, so this share of each input counts as independent
_BLOCK = 32


def round_with_compensation(weight: Tensor, inputs: Tensor, largest: int) -> Tensor:
    """`weight` is (outputs, channels), in units of its steps, and `inputs` is (tokens, channels). Gives int8."""
    moments = inputs.double().T @ inputs.double()
    moments.diagonal().add_(_DAMPING * moments.diagonal().mean() + 1e-30)
    factor = torch.linalg.cholesky(torch.cholesky_inverse(torch.linalg.cholesky(moments)), upper=True)
    shares = factor / factor.diagonal()[:, None]  # of channel i's error, channel j takes on shares[i, j]

    channels = weight.T.to(torch.float64, memory_format=torch.contiguous_format, copy=True)
    rounded = torch.empty(channels.shape, dtype=torch.int8)
    for start in range(0, len(channels), _BLOCK):
        stop = min(start + _BLOCK, len(channels))
        for index in range(start, stop):
            wanted = channels[index] - shares[start:index, index] @ channels[start:index]
            rounded[index] = nearest = wanted.round().clamp_(-largest, largest)
            channels[index] = wanted - nearest  # a finished channel holds its error
        channels[stop:].addmm_(shares[start:stop, stop:].T, channels[start:stop], alpha=-1)
    return rounded.T.contiguous()
