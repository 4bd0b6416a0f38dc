"""Other ways to run the same model. Each loader gives a function from (rows, batch size) to scores."""

import importlib.util
import multiprocessing
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from qe_ray.devices import cpu_count
from qe_ray.models.comet.checkpoint import CHECKPOINT
from qe_ray.models.comet.model import CometModel
from qe_ray.models.comet.tokens import CometTokeniser
from qe_ray.models.protocol import Model, Rows
from qe_ray.models.sentence import SentenceModel

Score = Callable[[Rows, int], np.ndarray]
Run = Callable[[list[dict[str, np.ndarray]]], list[np.ndarray]]  # from batches of ids and masks to their scores

_MODULES = {
    "unbabel-comet": "comet",
    "openvino": "openvino",
    "openvino-streams": "openvino",
    "onnxruntime": "onnxruntime",
    "sentence-transformers": "sentence_transformers",
}
PEERS = tuple(_MODULES)
EXPORTED = ("openvino", "openvino-streams", "onnxruntime")
SHIPPED_BATCH = {"unbabel-comet": 16, "sentence-transformers": 32}


def can_run(peer: str, model: Model) -> bool:
    """The exports cover COMETKiwi's kind of model, on a CPU."""
    if not importlib.util.find_spec(_MODULES[peer]):
        return False
    if peer == "sentence-transformers":
        return isinstance(model, SentenceModel)
    if not isinstance(model, CometModel):
        return False
    return peer == "unbabel-comet" or (model.checkpoint.settings.joint and not model.details and model.device == "cpu")


def load(peer: str, model: Any, precision: str, exports: Path) -> Score:
    if peer == "unbabel-comet":
        return _unbabel_comet(model, precision)
    if peer == "sentence-transformers":
        return _sentence_transformers(model, precision)
    path = export(peer, model, exports)
    if peer == "onnxruntime":
        return _in_sorted_batches(model, _onnxruntime(path))
    return _in_sorted_batches(model, _openvino(path, precision, "LATENCY" if peer == "openvino" else "THROUGHPUT"))


def _unbabel_comet(model: CometModel, precision: str) -> Score:
    from qe_ray.engine.cudnn import without_cudnn
    from qe_ray.engine.kernels import DTYPES
    from qe_ray.models.comet.unbabel_engine import SAMPLE_KEYS, import_comet, quiet_lightning

    # Its loader processes start fastest by forking, which is also what its own versions of Python do.
    if "fork" in multiprocessing.get_all_start_methods():
        multiprocessing.set_start_method("fork", force=True)
    with quiet_lightning():
        peer = import_comet().load_from_checkpoint(model.files[CHECKPOINT]).to(model.device, DTYPES[precision])
    peer.cpu = lambda: peer  # its best case: Lightning would move it to the host after each call

    def score(rows: Rows, batch_size: int) -> np.ndarray:
        keys = [SAMPLE_KEYS[field] for field in rows]
        samples = [dict(zip(keys, row, strict=True)) for row in zip(*rows.values(), strict=True)]
        gpus = int(model.device == "cuda")
        predict, loaders = peer.predict, None
        if gpus and batch_size > SHIPPED_BATCH["unbabel-comet"]:
            # Its best case: two loader processes cannot fill large batches, and cuDNN would plan for each length.
            predict, loaders = without_cudnn(predict), max(2, cpu_count() - 2)
        with quiet_lightning():
            return np.array(predict(samples, batch_size, gpus, progress_bar=False, num_workers=loaders).scores)

    return score


def _sentence_transformers(model: SentenceModel, precision: str) -> Score:
    import torch
    from sentence_transformers import SentenceTransformer

    from qe_ray.engine.cudnn import without_cudnn
    from qe_ray.engine.kernels import DTYPES

    peer = SentenceTransformer(str(model.files["modules.json"].parent), device=model.device).to(DTYPES[precision])

    @without_cudnn
    def score(rows: Rows, batch_size: int) -> np.ndarray:
        sides = (peer.encode(list(texts), batch_size=batch_size, convert_to_tensor=True) for texts in rows.values())
        return torch.cosine_similarity(*(side.float() for side in sides)).cpu().numpy()

    return score


def export(peer: str, model: CometModel, exports: Path) -> Path:
    """Traces unbabel-comet's whole network, from tokens to scores. An export that is already there is kept."""
    library = _MODULES[peer]
    path = exports / model.identity / library / ("model.xml" if library == "openvino" else "model.onnx")
    if path.exists():
        return path
    import torch

    from qe_ray.models.comet.unbabel_engine import CometEngine, quiet_lightning

    class Scores(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            network = CometEngine(model.checkpoint, "cpu", "fp32").model
            self.encoder, self.mix, self.head = network.encoder, network.layerwise_attention, network.estimator

        def forward(self, ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
            layers = self.encoder(ids, mask)["all_layers"]
            if not self.mix.layer_norm:  # only first tokens need be mixed
                layers = [layer[:, :1] for layer in layers]
            return self.head(self.mix(layers, mask)[:, 0]).view(-1)

    path.parent.mkdir(parents=True, exist_ok=True)
    example = (torch.tensor([[0, 5, 6, 2], [0, 5, 2, 1]]), torch.tensor([[1, 1, 1, 1], [1, 1, 1, 0]]))
    any_size = dict.fromkeys((0, 1), torch.export.Dim.DYNAMIC)
    with quiet_lightning(), torch.no_grad():
        program = torch.export.export(Scores().eval(), example, dynamic_shapes=(any_size, any_size))
        if library == "openvino":
            import openvino

            openvino.save_model(openvino.convert_model(program), path, compress_to_fp16=False)
        else:
            torch.onnx.export(program, f=path, verbose=False)
    return path


def _openvino(path: Path, precision: str, hint: str) -> Run:
    """Its hint THROUGHPUT runs several batches side by side, and LATENCY spreads each over all cores."""
    import openvino

    settings = {"INFERENCE_PRECISION_HINT": precision.replace("fp", "f"), "PERFORMANCE_HINT": hint}
    compiled = openvino.Core().compile_model(path, "CPU", settings)
    pool = ThreadPoolExecutor(compiled.get_property("OPTIMAL_NUMBER_OF_INFER_REQUESTS"))
    request_of = cache(lambda _thread: compiled.create_infer_request())

    def score(batch: dict[str, np.ndarray]) -> np.ndarray:
        return request_of(threading.get_ident()).infer(list(batch.values()))[0]

    return lambda batches: list(pool.map(score, batches[::-1]))[::-1]  # longest first, so that streams end together


def _onnxruntime(path: Path) -> Run:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return lambda batches: [session.run(None, batch)[0] for batch in batches]


def _in_sorted_batches(model: CometModel, run: Run) -> Score:
    """Sorted by their exact number of tokens, so that there is as little padding as can be."""
    tokeniser = CometTokeniser(model.checkpoint)

    def score(rows: Rows, batch_size: int) -> np.ndarray:
        sequences = tokeniser.sequences(rows)
        lengths, scores = np.array([len(sequence) for sequence in sequences]), np.empty(len(sequences))
        order, batches = np.argsort(lengths), []
        for batch in np.split(order, range(batch_size, len(lengths), batch_size)):
            mask = np.arange(lengths[batch].max()) < lengths[batch, None]
            ids = np.full(mask.shape, tokeniser.settings.encoder.pad_id)
            ids[mask] = np.concatenate([sequences[index] for index in batch])
            batches.append({"ids": ids, "mask": mask.astype(np.int64)})
        scores[order] = np.concatenate(run(batches))
        return scores

    return score
