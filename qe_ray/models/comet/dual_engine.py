"""Models that embed each text by itself: COMET's regression models and the embedding cosine."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from qe_ray.models.comet.network import Network
from qe_ray.models.comet.settings import COSINE
from qe_ray.models.comet.tokens import Tokeniser, one_ahead
from qe_ray.models.protocol import Prediction, Texts

_CHUNK_ROWS = 16384  # whose embeddings are held at once
_CHUNK_TEXTS = 4096
_HEAD_ROWS = 1024


class DualEngine:
    def __init__(self, network: Network, tokeniser: Tokeniser) -> None:
        self.network, self.tokeniser = network, tokeniser

    @torch.inference_mode()
    def predict(self, texts: Texts) -> Prediction:
        starts = range(0, len(texts.sources), _CHUNK_ROWS)
        return Prediction.join([self._predict(texts.rows(at, at + _CHUNK_ROWS)) for at in starts])

    @torch.inference_mode()
    def utilities(self, groups: Sequence[tuple[str, Sequence[str]]]) -> list[np.ndarray]:
        """For each (source, candidates): the score of each candidate (row) with each as the reference."""
        index = _number([text for source, candidates in groups for text in (source, *candidates)])
        vectors, _ = self._embed(list(index))
        matrices = []
        for source, candidates in groups:
            own = np.array([index[text] for text in candidates])
            rows = np.broadcast_arrays(index[source], own[:, None], own[None, :])
            matrices.append(self._compare(vectors, np.reshape(rows, (3, -1))).reshape(len(own), -1))
        return matrices

    def _predict(self, texts: Texts) -> Prediction:
        columns = [column for column in texts if column is not None]
        index = _number([text for column in columns for text in column])
        before = self.network.encoder.tokens_seen
        vectors, truncated = self._embed(list(index))
        rows = np.array([[index[text] for text in column] for column in columns])
        tokens = self.network.encoder.tokens_seen - before
        return Prediction(self._compare(vectors, rows), truncated[rows].any(0), tokens)

    def _embed(self, distinct: list[str]) -> tuple[Tensor, np.ndarray]:
        network = self.network
        chunks = [distinct[at : at + _CHUNK_TEXTS] for at in range(0, len(distinct), _CHUNK_TEXTS)]
        order, vectors = [], []
        truncated: list[bool] = []
        for sides in one_ahead(self.tokeniser.sides, chunks):
            sequences = [side.ids for side in sides.values()]
            for indices, found in network.encoder.map(sequences, lambda b: network.encode(b).sentences):
                order.append(np.add(indices, len(truncated)))
                vectors.append(found)
            truncated += [side.truncated for side in sides.values()]
        return torch.cat(vectors)[np.argsort(np.concatenate(order))], np.array(truncated)

    def _compare(self, vectors: Tensor, rows: np.ndarray) -> np.ndarray:
        """`rows` indexes the source, the translation and perhaps the reference of each row."""
        chunks = torch.from_numpy(rows).to(vectors.device).split(_HEAD_ROWS, dim=1)
        return torch.cat([self._score(*vectors[chunk]) for chunk in chunks]).cpu().double().numpy()

    def _score(self, src: Tensor, mt: Tensor, ref: Tensor | None = None) -> Tensor:
        if self.network.settings.family == COSINE:
            return torch.cosine_similarity(src, mt)
        against_source = [mt * src, (mt - src).abs()]
        middle = [src] if ref is None else [ref, mt * ref, (mt - ref).abs()]
        return self.network.estimate(torch.cat([mt, *middle, *against_source], dim=1))


def _number(texts: list[str]) -> dict[str, int]:
    return {text: number for number, text in enumerate(dict.fromkeys(texts))}
