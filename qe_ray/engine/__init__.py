"""Packed transformers on one device: kernels, packing and weights. Imports no Ray, Arrow or Polars."""
