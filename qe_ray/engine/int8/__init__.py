"""Linear layers in 8-bit integers, for any encoder that is built with `Kernels.linear`.

Rounding a transformer's activations as they are wrecks its scores, because a few channels are huge and leave
the others a step or two. So a layer y = xWᵀ + b is first rewritten, without changing y:

1. x loses its typical value μ, and Wμ joins the bias. First tokens, which stand apart, have a μ of their own.
2. Each channel of x is divided by a scale that multiplies W's column instead, so that both have the same spread.
3. Both are turned by a Hadamard matrix, which spreads what is still large over all channels.

Then each row of x and of W is rounded with a step of its own. μ and the scales come from a fixed text, never
from the rows being scored.
"""
