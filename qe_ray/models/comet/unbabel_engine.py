"""unbabel-comet behind the engine interface, for checkpoints that the fast engine does not know."""

import functools
import inspect
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

import numpy as np
import torch

from qe_ray.engine.cudnn import without_cudnn
from qe_ray.engine.kernels import DTYPES
from qe_ray.models.comet.checkpoint import Checkpoint
from qe_ray.models.comet.settings import XCOMET
from qe_ray.models.comet.spans import span
from qe_ray.models.comet.tokens import CometTokeniser
from qe_ray.models.protocol import Prediction, Rows

SAMPLE_KEYS = {"src_text": "src", "tgt_text": "mt", "ref_text": "ref"}


@contextmanager
def quiet_lightning() -> Iterator[None]:
    """Lightning and transformers announce devices and give tips."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)


def import_comet() -> ModuleType:
    """unbabel-comet imports a private class of functools that Python 3.14 has dropped.

    It holds the keys of a cache there, and a tuple does the same.
    """
    vars(functools).setdefault("_HashedSeq", tuple)
    with quiet_lightning():
        import comet

    return comet


class CometEngine:
    """Runs unbabel-comet's own steps, but not its `predict`.

    That moves the model back to the host after every call, and on Apple Silicon it fails without loader processes.
    """

    def __init__(self, checkpoint: Checkpoint, device: str, precision: str) -> None:
        """Builds COMET's class itself: its own loader unpickles freely and overlooks missing weights."""
        self.settings, self.tokeniser = checkpoint.settings, CometTokeniser(checkpoint)
        self.device, self.batch_size = torch.device(device), 16
        model_class = import_comet().models.str2model[self.settings.family]
        with quiet_lightning():
            accepted = inspect.signature(model_class.__init__).parameters
            arguments = {key: value for key, value in checkpoint.comet_arguments.items() if key in accepted}
            local = {"pretrained_model": str(checkpoint.tokenizer_path.parent), "load_pretrained_weights": False}
            self.model = model_class(**arguments | local).to(DTYPES[precision])
        weights, parameters = checkpoint.weights(), dict(self.model.named_parameters())
        weights.require({name: tuple(p.shape) for name, p in parameters.items() if ".pooler." not in name})
        with torch.no_grad():
            for name in parameters.keys() & weights.tensors.keys():
                parameters[name].copy_(weights[name])
        self.model.eval().to(self.device)

    def predict(self, texts: Rows) -> Prediction:
        columns = {theirs: texts[ours] for ours, theirs in SAMPLE_KEYS.items() if ours in texts}
        samples = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
        outputs = self._run(samples)
        if self.settings.joint:
            rows = self.tokeniser.joint_rows(texts)
            truncated = [row.truncated for row in rows]
            tokens = sum(len(sequence) for row in rows for sequence in row.sequences)
        else:
            sides = self.tokeniser.sides(text for sample in samples for text in sample.values())
            truncated = [any(sides[text].truncated for text in sample.values()) for sample in samples]
            tokens = sum(len(sides[text].ids) for sample in samples for text in sample.values())
        prediction = Prediction(outputs["scores"], np.array(truncated), tokens)
        if self.settings.span_labels:
            prediction.extras["error_spans"] = [
                [span(text, s["start"], s["end"], s["severity"], s["confidence"]) for s in spans]
                for text, spans in zip(texts["tgt_text"], outputs["error_spans"], strict=True)
            ]
        if self.settings.family == XCOMET:
            prediction.extras["mqm_score"] = outputs["mqm_scores"]
        return prediction

    @without_cudnn
    def _run(self, samples: list[dict[str, str]]) -> dict[str, list[Any]]:
        """The scores and each kind of metadata, in the samples' order. Rows of like length share a batch."""
        order = np.argsort([sum(map(len, sample.values())) for sample in samples])
        outputs: dict[str, list[Any]] = {}
        done = 0
        while done < len(order):
            batch = [samples[index] for index in order[done : done + self.batch_size]]
            try:
                output = self._step(batch)
            except torch.OutOfMemoryError:
                if len(batch) == 1:
                    raise
                self.batch_size = len(batch) // 2
                continue
            for name, values in {"scores": output["scores"], **output.get("metadata", {})}.items():
                outputs.setdefault(name, []).extend(values.tolist() if torch.is_tensor(values) else values)
            done += len(batch)
        places = np.argsort(order)
        return {name: [values[place] for place in places] for name, values in outputs.items()}

    @torch.inference_mode()
    def _step(self, samples: list[dict[str, str]]) -> Any:
        with quiet_lightning():
            batch = self.model.prepare_for_inference(samples)
            return self.model.predict_step(self.model.transfer_batch_to_device(batch, self.device, 0))
