"""A sentence encoder's forward pass: the encoder, pooling and dense layers."""

from collections import deque
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from qe_ray.engine.encoder import Encoder
from qe_ray.engine.kernels import Kernels
from qe_ray.engine.packing import Batch
from qe_ray.models.sentence import SentenceModel

_FUNCTIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "Tanh": torch.tanh,
    "Identity": lambda vectors: vectors,
    "Normalize": functional.normalize,
}


class SentenceNetwork:
    """Embeds texts as sentence-transformers does, and compares them by their cosine."""

    def __init__(self, model: SentenceModel, kernels: Kernels) -> None:
        self.encoder = Encoder(model.shape, model.weights(), "", kernels, model.shape.layers, model.batch_tokens)
        self.pool_first = model.pool == "cls"
        self.head: list[tuple[list[Tensor], Callable[[Tensor], Tensor]]] = []
        for file, function in model.head:
            affine = []
            if file:
                weights = model.weights(file)
                stored = [weights[name] for name in ("linear.weight", "linear.bias") if name in weights.tensors]
                affine = [kernels.exact(tensor) for tensor in stored]
            self.head.append((affine, _FUNCTIONS[function]))

    def embed(self, batch: Batch) -> Tensor:
        (top,) = deque(self.encoder.layers(batch, firsts_only=self.pool_first), maxlen=1)
        vectors = top.float() if self.pool_first else batch.means(top.float())
        for affine, function in self.head:
            vectors = function(functional.linear(vectors, *affine) if affine else vectors)
        return vectors

    def compare(self, source: Tensor, translation: Tensor, reference: Tensor | None = None) -> Tensor:
        return torch.cosine_similarity(source, translation)
