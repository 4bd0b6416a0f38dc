"""Rounds weights so that their errors cancel on typical inputs, as GPTQ does (Frantar et al., 2023).

Inputs are correlated, so the weights that are not rounded yet can make up for the error of the one that just was.
"""

import torch
from torch import Tensor

_DAMPING = 0.3  # a short text shows the main correlations only, so this share of each input counts as independent
_BLOCK = 64


def round_with_compensation(weight: Tensor, inputs: Tensor, largest: int) -> Tensor:
    """`weight` is (outputs, channels), in units of its steps, and `inputs` is (tokens, channels). Gives int8."""
    moments = inputs.double().T @ inputs.double()
    moments.diagonal().add_(_DAMPING * moments.diagonal().mean() + 1e-30)
    factor = torch.linalg.cholesky(moments.flip(0, 1)).flip(0, 1)  # upper triangular, and moments = factor @ factor.T
    shares = (factor / factor.diagonal()).T.contiguous()  # channel i takes on shares[i, j] of an earlier one's error

    exact = weight.T.to(torch.float64, memory_format=torch.contiguous_format)
    errors, rounded = torch.empty_like(exact), torch.empty(exact.shape, dtype=torch.int8)
    for start in range(0, len(exact), _BLOCK):
        block = slice(start, start + _BLOCK)
        wanted = torch.addmm(exact[block], shares[block, :start], errors[:start])
        for index, channel in enumerate(wanted, start):
            channel += shares[index, start:index] @ errors[start:index]
            rounded[index] = channel.round_().clamp_(-largest, largest)
            errors[index] = exact[index] - channel
    return rounded.T.contiguous()
