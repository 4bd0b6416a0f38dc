"""A loaded MetricX."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from qe_ray.engine.kernels import Kernels
from qe_ray.engine.packing import Batch
from qe_ray.engine.t5 import T5Encoder
from qe_ray.engine.t5_decoder import FirstStep
from qe_ray.engine.transfers import Download
from qe_ray.models.explaining.attention import AttentionExplainer, JointInput
from qe_ray.models.metricx import SCORE_TOKEN, MetricXModel
from qe_ray.models.metricx.tokens import MetricXTokeniser
from qe_ray.models.protocol import Prediction, Rows
from qe_ray.models.tokens import Side, growing_chunks, one_ahead, one_behind

_BEST, _WORST = 0, 25


class Network:
    """The encoder, and the one step of the decoder that gives the score."""

    def __init__(self, model: MetricXModel, kernels: Kernels) -> None:
        weights = model.weights()
        self.encoder = T5Encoder(model.shape, weights, kernels, model.version.limit, model.batch_tokens)
        self.decoder = FirstStep(model.shape, weights, kernels, SCORE_TOKEN)

    def score(self, batch: Batch) -> Tensor:
        logits = self.decoder(self.encoder.encode(batch), batch)
        return logits.clamp(_BEST, _WORST).where(logits.isfinite(), torch.nan)  # an overflow is no score


class MetricXEngine:
    """Joins the texts of a row into one input, and scores that."""

    def __init__(self, tokeniser: MetricXTokeniser, network: Network) -> None:
        self.tokeniser, self.network = tokeniser, network

    @torch.inference_mode()
    def predict(self, rows: Rows) -> Prediction:
        chunks = one_ahead(self.tokeniser.joined, growing_chunks(rows))
        return Prediction.join(list(one_behind(map(self._start, chunks))))

    def explainer(self) -> AttentionExplainer:
        return AttentionExplainer(self.network.encoder, self._with_offsets, self.network.encoder.bias)

    def _with_offsets(self, rows: Rows) -> list[JointInput]:
        sides, starts = self.tokeniser.joined(rows, offsets=True), self.tokeniser.version.translation_starts(rows)
        return [
            JointInput(side.ids, np.array(side.offsets) - start, side.truncated)
            for side, start in zip(sides, starts, strict=True)
        ]

    def _start(self, inputs: list[Side]) -> Callable[[], Prediction]:
        """Gives the device its work. The function that it returns waits for the results."""
        sequences = [side.ids for side in inputs]
        batches, places = self.network.encoder.map(sequences, self.network.score)
        scores, truncated = Download(torch.cat(batches)), [side.truncated for side in inputs]
        return lambda: Prediction(scores.result()[places], truncated, sum(map(len, sequences)))
