"""COMETKiwi and xCOMET: the texts of a row go through the encoder as one sequence."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch

from qe_ray.engine.transfers import Download
from qe_ray.models.comet.network import Network
from qe_ray.models.comet.settings import XCOMET
from qe_ray.models.comet.spans import Span, decode_spans, mqm_score
from qe_ray.models.comet.tokens import CometTokeniser, JointRow
from qe_ray.models.explaining.attention import AttentionExplainer, comet_inputs
from qe_ray.models.protocol import Prediction, Rows
from qe_ray.models.tokens import growing_chunks, one_ahead, one_behind

# unbabel-comet's weights for the passes with the source, the reference and both, by their number.
_SPAN_SHARES = {1: [1.0], 3: [0.1667, 0.3333, 0.5]}
_XCOMET_SHARES = {1: [0.78], 3: [0.12, 0.33, 0.33]}
_MQM_SHARE = 0.22


class JointEngine:
    """Scores rows with a loaded COMETKiwi or xCOMET, and marks their error spans if it has a head for them."""

    def __init__(self, tokeniser: CometTokeniser, network: Network) -> None:
        self.network, self.tokeniser = network, tokeniser

    @torch.inference_mode()
    def predict(self, rows: Rows) -> Prediction:
        chunks = growing_chunks(rows)
        prepared = one_ahead(self.tokeniser.joint_rows, chunks)
        started = (self._start(*chunk) for chunk in zip(chunks, prepared, strict=True))
        return Prediction.join(list(one_behind(started)))

    def explainer(self) -> AttentionExplainer:
        return AttentionExplainer(self.network.encoder, lambda rows: comet_inputs(self.tokeniser, rows))

    def _start(self, texts: Rows, rows: list[JointRow]) -> Callable[[], Prediction]:
        """Gives the device its work. The function that it returns waits for the results."""
        sequences = [sequence for row in rows for sequence in row.sequences]
        batches, places = self.network.encoder.map(sequences, self.network.encode)
        scores = Download(self.network.estimate(torch.cat([encoded.sentences for encoded in batches])))
        by_batch = [encoded.span_probabilities for encoded in batches if encoded.span_probabilities is not None]
        probabilities = Download(torch.cat(by_batch)) if by_batch else None
        return partial(self._finish, texts["tgt_text"], rows, places, scores, probabilities)

    def _finish(
        self,
        translations: Sequence[str],
        rows: list[JointRow],
        places: np.ndarray,
        scores: Download,
        probabilities: Download | None,
    ) -> Prediction:
        lengths = np.array([len(sequence) for row in rows for sequence in row.sequences])
        passes = scores.result().astype(float)[places].reshape(len(rows), -1)
        prediction = Prediction(passes.mean(1), np.array([row.truncated for row in rows]), int(lengths.sum()))
        if probabilities:
            pieces = np.split(probabilities.result(), np.cumsum(lengths[np.argsort(places)])[:-1])
            spans = self._spans(translations, rows, [pieces[place] for place in places])
            prediction.extras["error_spans"] = spans
            if self.network.settings.family == XCOMET:
                mqm = prediction.extras["mqm_score"] = [mqm_score(row_spans) for row_spans in spans]
                regression = np.minimum(passes, 1) @ _XCOMET_SHARES[passes.shape[1]]
                prediction.scores = regression + _MQM_SHARE * np.array(mqm)
        return prediction

    def _spans(
        self, translations: Sequence[str], rows: list[JointRow], probabilities: list[np.ndarray]
    ) -> list[list[Span]]:
        shares, spans = _SPAN_SHARES[len(rows[0].sequences)], []
        remaining = iter(probabilities)
        for text, row in zip(translations, rows, strict=True):
            seen = self.tokeniser.offsets_read(row.translation)
            mixed = np.sum([share * next(remaining)[: len(seen)] for share in shares], axis=0)
            spans.append(decode_spans(text, seen, mixed, self.network.settings.span_labels))
        return spans
