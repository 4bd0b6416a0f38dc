"""Reads Lightning checkpoints and safetensors files without running code and without torch.

A file becomes an index of where each tensor lies. Tensors are memory-mapped one at a time, so a
weight that was packed or moved to a device leaves no copy behind on the host.
"""

from __future__ import annotations

import json
import os
import pickle
import struct
import zipfile
from collections import OrderedDict
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import numpy as np

from qe_ray.errors import UserError

if TYPE_CHECKING:
    import torch

_STORAGE_TYPES = {
    "FloatStorage": "float32",
    "HalfStorage": "float16",
    "BFloat16Storage": "bfloat16",
    "DoubleStorage": "float64",
    "LongStorage": "int64",
    "IntStorage": "int32",
    "ShortStorage": "int16",
    "CharStorage": "int8",
    "ByteStorage": "uint8",
    "BoolStorage": "bool",
}
_SAFETENSORS_TYPES = {"F32": "float32", "F16": "float16", "BF16": "bfloat16", "F64": "float64"}
_FLOATS = set(_SAFETENSORS_TYPES.values())
_ITEM_SIZE = {name: 2 if name == "bfloat16" else np.dtype(name).itemsize for name in _STORAGE_TYPES.values()}
_OLDER_FORMAT_MARK = 0x1950A86A20F9469CFC6C


@dataclass(frozen=True)
class StoredTensor:
    """Where a tensor lies in a file."""

    dtype: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @property
    def nbytes(self) -> int:
        last = sum((size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True))
        return (last + 1) * _ITEM_SIZE[self.dtype]


@dataclass(frozen=True)
class Weights:
    """The floating-point tensors of a file, and the plain values saved beside them."""

    path: Path
    tensors: dict[str, StoredTensor]
    saved: dict[str, Any] = field(default_factory=dict)

    def __getitem__(self, name: str) -> torch.Tensor:
        import torch

        stored = self.tensors[name]
        mapped = np.memmap(self.path, np.uint8, mode="c", offset=stored.offset, shape=stored.nbytes)
        flat = torch.frombuffer(mapped, dtype=getattr(torch, stored.dtype))
        return flat.as_strided(stored.shape, stored.strides)

    def require(self, shapes: dict[str, tuple[int, ...]]) -> None:
        """Refuses a file that lacks one of these tensors, which would otherwise stay random."""
        missing = [name for name in shapes if name not in self.tensors]
        if missing:
            raise UserError(
                f"{self.path} lacks {len(missing)} of the model's weights, such as {missing[0]}. "
                "Download the model again, or save it with all its weights."
            )
        for name, shape in shapes.items():
            if self.tensors[name].shape != shape:
                raise UserError(
                    f"{self.path}: {name} has the shape {self.tensors[name].shape}, but the model's "
                    f"settings call for {shape}. Check that the encoder's config.json belongs to it."
                )


def read_weights(path: Path, kind: str) -> Weights:
    """`kind` is the file's proper suffix; a path in a cache may have none."""
    try:
        weights = _read_safetensors(path) if kind == ".safetensors" else _read_checkpoint(path)
        size = path.stat().st_size
        if any(stored.offset + stored.nbytes > size for stored in weights.tensors.values()):
            raise EOFError("a tensor lies past the end of the file")
    except (
        zipfile.BadZipFile,
        pickle.UnpicklingError,
        struct.error,
        EOFError,
        LookupError,
        TypeError,
        ValueError,
    ) as e:
        raise UserError(
            f"{path} is not a whole checkpoint ({e}); most often its download was cut short. "
            f"Delete {path.resolve()} and download it again."
        ) from e
    return weights


def _read_safetensors(path: Path) -> Weights:
    with path.open("rb") as file:
        (header_size,) = struct.unpack("<Q", file.read(8))
        header = json.loads(file.read(min(header_size, path.stat().st_size)))
    header.pop("__metadata__", None)
    tensors = {}
    for name, entry in header.items():
        if dtype := _SAFETENSORS_TYPES.get(entry["dtype"]):
            shape = tuple(entry["shape"])
            strides = tuple(int(np.prod(shape[axis + 1 :])) for axis in range(len(shape)))
            tensors[name] = StoredTensor(dtype, 8 + header_size + entry["data_offsets"][0], shape, strides)
    return Weights(path, tensors)


def _read_checkpoint(path: Path) -> Weights:
    """A Lightning checkpoint, or a bare state dict such as pytorch_model.bin."""
    with path.open("rb") as file:
        is_zip = file.read(2) == b"PK"
        file.seek(0)
        saved, starts = _read_zip(file) if is_zip else _read_older_format(file)
    state = saved.get("state_dict", saved) if isinstance(saved, dict) else None
    if not isinstance(state, dict) or not any(isinstance(value, _Slice) for value in state.values()):
        raise UserError(f"{path} holds no model's weights. Pass the model's folder, or its model.ckpt.")
    tensors = {
        name: StoredTensor(part.dtype, starts[part.storage] + part.start * _ITEM_SIZE[part.dtype], *part.layout)
        for name, part in state.items()
        if isinstance(part, _Slice) and part.dtype in _FLOATS
    }
    return Weights(path, tensors, saved)


def _read_zip(file: IO[bytes]) -> tuple[Any, dict[str, int]]:
    """The saved object, and where in the file each storage starts."""
    with zipfile.ZipFile(file) as archive:
        records = {info.filename.partition("/")[2]: info for info in archive.infolist()}
        with archive.open(records["data.pkl"]) as pickled:
            saved = (unpickler := _InertUnpickler(pickled)).load()
    starts = {}
    for key in unpickler.storage_types:
        record = records[f"data/{key}"]
        if record.compress_type != zipfile.ZIP_STORED:
            raise ValueError("its tensors were compressed after saving")
        file.seek(record.header_offset + 26)  # the name's and the extra field's lengths
        starts[key] = record.header_offset + 30 + sum(struct.unpack("<HH", file.read(4)))
    return saved, starts


def _read_older_format(file: IO[bytes]) -> tuple[Any, dict[str, int]]:
    """torch's format before 1.6: five pickles, and then each storage as its length and its elements."""
    if _InertUnpickler(file).load() != _OLDER_FORMAT_MARK:
        raise ValueError("torch did not save it")
    for _ in ("the format's version", "facts about the machine"):
        _InertUnpickler(file).load()
    saved = (unpickler := _InertUnpickler(file)).load()
    starts = {}
    for key in _InertUnpickler(file).load():
        (elements,) = struct.unpack("<Q", file.read(8))
        starts[key] = file.tell()
        file.seek(elements * _ITEM_SIZE[unpickler.storage_types[key]], os.SEEK_CUR)
    return saved, starts


class _Inert(dict):
    """Stands for any foreign class or function. It keeps dictionary items and ignores all else."""

    __hash__ = object.__hash__  # type: ignore[assignment]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def __call__(self, *args: Any, **kwargs: Any) -> _Inert:
        return _Inert()

    def _ignore(self, *args: Any) -> None:
        pass

    __setstate__ = append = extend = add = _ignore


@dataclass(frozen=True)
class _Slice:
    """A tensor within its storage, whose place in the file is known only after unpickling."""

    dtype: str
    storage: str
    start: int
    layout: tuple[tuple[int, ...], tuple[int, ...]]  # the shape and the strides


def _rebuild_tensor(storage: Any, start: int, shape: Any, strides: Any, *_: Any) -> _Slice | None:
    if storage is None:
        return None
    dtype, key = storage
    return _Slice(dtype, key, start, (tuple(shape), tuple(strides)))


class _InertUnpickler(pickle.Unpickler):
    """Imports and calls nothing that the file names."""

    def __init__(self, pickled: IO[bytes]) -> None:
        super().__init__(pickled)
        self.storage_types: dict[str, str] = {}

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        if module == "torch" and name in _STORAGE_TYPES:
            return _STORAGE_TYPES[name]
        if (module, name) == ("torch._utils", "_rebuild_tensor_v2"):
            return lambda *args: _rebuild_tensor(*args)  # a fresh function: a pickle can set attributes
        if (module, name) == ("torch._utils", "_rebuild_parameter"):
            return lambda tensor, *_: tensor
        return type("Inert", (_Inert,), {})

    def persistent_load(self, pid: Any) -> Any:
        kind, dtype, key, *_ = pid
        if kind == "module":  # the older format stores a layer's class this way
            return type("Inert", (_Inert,), {})
        if not isinstance(dtype, str):
            return None
        self.storage_types[key] = dtype
        return dtype, key
