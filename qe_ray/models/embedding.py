"""The engine of every model that embeds each text by itself, and then compares the vectors."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from qe_ray.engine.encoder import Encoder
from qe_ray.engine.packing import Batch
from qe_ray.engine.transfers import upload
from qe_ray.models.explaining.alignment import AlignmentExplainer
from qe_ray.models.protocol import Prediction, Rows, in_chunks
from qe_ray.models.tokens import Tokeniser, one_ahead

_CHUNK_ROWS = 16384  # whose embeddings are held at once
_CHUNK_TEXTS = 4096
_HEAD_ROWS = 1024


class Embedder(Protocol):
    """An encoder with what a family puts on top of it."""

    encoder: Encoder

    def embed(self, batch: Batch) -> Tensor:
        """A vector for each sequence."""

    def compare(self, source: Tensor, translation: Tensor, reference: Tensor | None = None) -> Tensor:
        """A score for each row of vectors."""


class EmbeddingEngine:
    """Embeds a text once, however many rows have it."""

    def __init__(self, tokeniser: Tokeniser, network: Embedder) -> None:
        self.network, self.tokeniser = network, tokeniser

    @torch.inference_mode()
    def predict(self, rows: Rows) -> Prediction:
        return Prediction.join([self._predict(chunk) for chunk in in_chunks(rows, _CHUNK_ROWS)])

    @torch.inference_mode()
    def utilities(self, groups: Sequence[tuple[str, Sequence[str]]]) -> list[np.ndarray]:
        """For each (source, candidates): the score of each candidate (row) with each as the reference."""
        index = _number([text for source, candidates in groups for text in (source, *candidates)])
        vectors, _ = self._embed(list(index))
        matrices = []
        for source, candidates in groups:
            numbers = np.array([index[text] for text in candidates])
            rows = np.broadcast_arrays(index[source], numbers[:, None], numbers[None, :])
            matrices.append(self._compare(vectors, np.reshape(rows, (3, -1))).reshape(len(numbers), -1))
        return matrices

    def explainer(self) -> AlignmentExplainer:
        return AlignmentExplainer(self.tokeniser, self.network.encoder)

    def _predict(self, rows: Rows) -> Prediction:
        columns = [rows[name] for name in ("src_text", "tgt_text", "ref_text") if name in rows]
        index = _number([text for column in columns for text in column])
        before = self.network.encoder.tokens_seen
        vectors, truncated = self._embed(list(index))
        numbers = np.array([[index[text] for text in column] for column in columns])
        tokens = self.network.encoder.tokens_seen - before
        return Prediction(self._compare(vectors, numbers), truncated[numbers].any(0), tokens)

    def _embed(self, distinct: list[str]) -> tuple[Tensor, np.ndarray]:
        chunks = [distinct[at : at + _CHUNK_TEXTS] for at in range(0, len(distinct), _CHUNK_TEXTS)]
        vectors = []
        truncated: list[bool] = []
        for sides in one_ahead(self.tokeniser.sides, chunks):
            sequences = [side.ids for side in sides.values()]
            batches, places = self.network.encoder.map(sequences, self.network.embed)
            vectors.append(torch.cat(batches)[upload(places, self.network.encoder.device)])
            truncated += [side.truncated for side in sides.values()]
        return torch.cat(vectors), np.array(truncated)

    def _compare(self, vectors: Tensor, numbers: np.ndarray) -> np.ndarray:
        """`numbers` indexes the source, the translation and perhaps the reference of each row."""
        chunks = upload(numbers, vectors.device).split(_HEAD_ROWS, dim=1)
        return torch.cat([self.network.compare(*vectors[chunk]) for chunk in chunks]).cpu().double().numpy()


def _number(texts: list[str]) -> dict[str, int]:
    return {text: number for number, text in enumerate(dict.fromkeys(texts))}
