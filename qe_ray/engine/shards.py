"""Weights that lie in several files, as those of large transformers models do."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from qe_ray.engine.layout import Shapes
from qe_ray.engine.weights import Weights

if TYPE_CHECKING:
    import torch


class Shards:
    """The tensors of one or more files, by name."""

    def __init__(self, files: Sequence[Weights]) -> None:
        self._files = files
        self._file_of = {name: file for file in files for name in file.tensors}

    def __getitem__(self, name: str) -> torch.Tensor:
        return self._file_of[name][name]

    def require(self, shapes: Shapes) -> None:
        """Refuses a tensor of another shape, or one that no file has."""
        for file in self._files:
            file.require({name: shape for name, shape in shapes.items() if self._file_of.get(name, file) is file})
