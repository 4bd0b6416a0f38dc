"""Kernels for a GPU, written in Triton, which comes with torch's CUDA builds for Linux.

Their parameters have no type annotations, because Triton gives those a meaning of its own.
"""

LAUNCH_OPTIONS = {"enable_fp_fusion": True}  # Triton 3.9 warns unless this is stated
