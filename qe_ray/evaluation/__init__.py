"""Kernels (arrays in, numbers out) and the measures built on them."""
