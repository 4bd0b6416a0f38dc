"""CPU kernels that are written in Python and compiled for this processor by LLVM, through llvmlite.

They do what torch does slowly on a CPU: attention over short sequences, and several passes over a row
in one. Each has a plain torch twin in the folder above, which defines its result and stands in for it.
"""
