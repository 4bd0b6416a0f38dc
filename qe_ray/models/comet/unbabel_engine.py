"""unbabel-comet behind the engine interface, for checkpoints that the fast engine does not know."""

from __future__ import annotations

import inspect
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from qe_ray.engine.kernels import DTYPES
from qe_ray.models.comet.checkpoint import Checkpoint
from qe_ray.models.comet.settings import XCOMET
from qe_ray.models.comet.spans import span
from qe_ray.models.comet.tokens import CometTokeniser
from qe_ray.models.protocol import Prediction, Rows

_SAMPLE_KEYS = {"src_text": "src", "tgt_text": "mt", "ref_text": "ref"}


@contextmanager
def quiet_lightning() -> Iterator[None]:
    """Lightning announces its devices and gives tips on every `predict`."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)


class CometEngine:
    def __init__(self, checkpoint: Checkpoint, device: str, precision: str) -> None:
        """Builds COMET's class itself: its own loader unpickles freely and overlooks missing weights."""
        self.settings, self.tokeniser = checkpoint.settings, CometTokeniser(checkpoint)
        self.gpus, self.batch_size = int(device == "cuda"), 16
        with quiet_lightning():
            from comet.models import str2model

            model_class = str2model[self.settings.family]
            accepted = inspect.signature(model_class.__init__).parameters
            arguments = {key: value for key, value in checkpoint.comet_arguments.items() if key in accepted}
            local = {"pretrained_model": str(checkpoint.tokenizer_path.parent), "load_pretrained_weights": False}
            self.model = model_class(**arguments | local).to(DTYPES[precision])
        weights, parameters = checkpoint.weights(), dict(self.model.named_parameters())
        weights.require({name: tuple(p.shape) for name, p in parameters.items() if ".pooler." not in name})
        with torch.no_grad():
            for name in parameters.keys() & weights.tensors.keys():
                parameters[name].copy_(weights[name])

    def predict(self, texts: Rows) -> Prediction:
        columns = {theirs: texts[ours] for ours, theirs in _SAMPLE_KEYS.items() if ours in texts}
        samples = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
        output = self._run(samples)
        if self.settings.joint:
            rows = self.tokeniser.joint_rows(texts)
            truncated = [row.truncated for row in rows]
            tokens = sum(len(sequence) for row in rows for sequence in row.sequences)
        else:
            sides = self.tokeniser.sides(text for sample in samples for text in sample.values())
            truncated = [any(sides[text].truncated for text in sample.values()) for sample in samples]
            tokens = sum(len(sides[text].ids) for sample in samples for text in sample.values())
        prediction = Prediction(np.array(output["scores"], float), np.array(truncated), tokens)
        if self.settings.span_labels:
            prediction.extras["error_spans"] = [
                [span(text, s["start"], s["end"], s["severity"], s["confidence"]) for s in found]
                for text, found in zip(texts["tgt_text"], output["metadata"]["error_spans"], strict=True)
            ]
        if self.settings.family == XCOMET:
            prediction.extras["mqm_score"] = list(output["metadata"]["mqm_scores"])
        return prediction

    def _run(self, samples: list[dict[str, str]]) -> dict:
        while True:
            try:
                with quiet_lightning():
                    return self.model.predict(samples, self.batch_size, self.gpus, progress_bar=False, num_workers=0)
            except torch.OutOfMemoryError:
                if self.batch_size == 1:
                    raise
                self.batch_size //= 2
