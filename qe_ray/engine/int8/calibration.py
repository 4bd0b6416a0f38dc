"""Fits a model's int8 layers to a fixed text, once, and keeps the result on disk: each layer's state in turn."""

import contextlib
import math
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from filelock import FileLock

from qe_ray.cache import cache_path, read_cached, write_cached
from qe_ray.engine.int8.layer import Int8Linear
from qe_ray.engine.kernels import Kernels
from qe_ray.engine.packing import Batch

_FORMAT = 5  # rises with any change to how a layer is fitted or stored
_ALIGNMENT = 64


def typical_pairs() -> tuple[list[str], list[str]]:
    """The sources and translations of the fixed text: about 1,000 tokens in 20 languages."""
    lines = Path(__file__).with_name("typical_text.tsv").read_text("utf-8").splitlines()
    pairs = [line.split("\t") for line in lines]
    return [source for source, _ in pairs], [translation for _, translation in pairs]


def calibrate(kernels: Kernels, batch: Batch, run: Callable[[], object], identity: str) -> None:
    """Makes the int8 layers that `kernels` built ready for use.

    `batch` holds `typical_pairs` as the model would tokenise them, and `run` passes it through every layer.
    `identity` stands for the model's weights and settings.
    """
    layers = kernels.int8_layers
    layouts = [(layer.bits, layer.state_layout()) for layer in layers]
    path = cache_path("int8", (_FORMAT, identity, batch.ids.tolist(), batch.bounds.tolist(), layouts))
    if _restore(layers, path):
        return
    with contextlib.ExitStack() as held:
        with contextlib.suppress(OSError, NotImplementedError):  # a read-only home, or a disk without locks
            path.parent.mkdir(parents=True, exist_ok=True)
            held.enter_context(FileLock(path.with_suffix(".lock")))
        if _restore(layers, path):  # another actor wrote it while this one waited
            return
        _fit(layers, batch, run)
        tensors = [tensor for layer in layers for tensor in layer.state]
        write_cached(path, (tensor.numpy().tobytes().ljust(_aligned(tensor.nbytes), b"\0") for tensor in tensors))


def _fit(layers: Sequence[Int8Linear], batch: Batch, run: Callable[[], object]) -> None:
    first_tokens = torch.zeros(len(batch.ids), dtype=torch.bool).index_fill_(0, batch.bounds[:-1].long(), True)
    for layer in layers:
        layer.first_tokens = first_tokens
    with torch.inference_mode():
        run()  # without rounding
        run()  # each layer fits itself to what the rounded layers before it give
    if not all(layer.state for layer in layers):
        raise RuntimeError("An int8 layer was not run on the fixed text, so it could not be calibrated.")


def _restore(layers: Sequence[Int8Linear], path: Path) -> bool:
    """False if the file is missing or damaged."""
    stored = read_cached(path, mapped=True)
    if stored is None:
        return False
    offset = 0
    for layer in layers:
        state = []
        for dtype, shape in layer.state_layout():
            state.append(torch.frombuffer(stored, dtype=dtype, count=math.prod(shape), offset=offset).view(shape))
            offset += _aligned(state[-1].nbytes)
        layer.restore(state)
    return True


def _aligned(size: int) -> int:
    return size + -size % _ALIGNMENT
