"""Folders in the layout of the released MetricX, for tests and benchmarks. Their scores mean nothing."""

import json
import shutil
from pathlib import Path
from typing import Any

import torch

from qe_ray.engine.t5_layout import EMBEDDINGS, OUTPUT_LAYER, POSITION_BIAS, T5Settings, t5_shapes
from qe_ray.models.metricx import SCORE_TOKEN
from qe_ray.models.registry import open_model
from qe_ray.options import SAMPLE, ModelOptions

_MT5 = {"model_type": "mt5", "vocab_size": 250112, "feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}
SIZES = {
    "tiny": {"num_layers": 3, "num_decoder_layers": 2, "d_model": 32, "num_heads": 3, "d_kv": 16, "d_ff": 48},
    "large": {"num_layers": 24, "num_decoder_layers": 24, "d_model": 1024, "num_heads": 16, "d_kv": 64, "d_ff": 2816},
}
_TYPICAL_SCORE, _SPREAD = 12.5, 3.0


def build_random(folder: Path, size: str, tokenizer: Path) -> Path:
    """Random weights in one of SIZES. The folder's name must say which version of MetricX it stands for."""
    config = _MT5 | SIZES[size]
    torch.manual_seed(0)
    state = {name: _random(name, shape) for name, shape in t5_shapes(T5Settings.from_config(config)).items()}
    return _save(folder, config, state, tokenizer)


def build_from_flan_t5(folder: Path, size: str = "small") -> Path:
    """The trained layers of a Flan-T5, which has the huge activations that make T5 hard to round.

    Its large size has the shape of MetricX's.
    """
    from safetensors.torch import load_file

    from qe_ray.models.files import HubRepository

    repo = HubRepository(f"google/flan-t5-{size}")
    trained = json.loads(repo.get("config.json").read_text())
    state = load_file(repo.get("model.safetensors"))
    for name in (EMBEDDINGS, OUTPUT_LAYER):
        state[name] = torch.nn.functional.pad(state[name], (0, 0, 0, _MT5["vocab_size"] - len(state[name])))
    return _save(folder, {key: trained[key] for key in SIZES["tiny"]} | _MT5, state, repo.get("spiece.model"))


def mbrs_network(folder: Path, dtype: torch.dtype = torch.float32) -> Any:
    """Google's model class, as mbrs has it. Importing it from that package would need all of mbrs's other metrics."""
    import importlib.util
    import sys
    from types import SimpleNamespace
    from unittest import mock

    package = Path(importlib.util.find_spec("mbrs").origin).parent
    base = type("Metric", (), {"Config": object})
    parents = {
        "mbrs": SimpleNamespace(timer=None),
        "mbrs.metrics": SimpleNamespace(
            __path__=[str(package / "metrics")], __spec__=None, Metric=base, register=lambda name: lambda cls: cls
        ),
    }
    importlib.import_module("transformers.models.mt5.modeling_mt5")  # now, or it would be dropped with the parents
    importlib.import_module("transformers.models.auto.tokenization_auto")
    with mock.patch.dict(sys.modules, parents):
        network = importlib.import_module("mbrs.metrics.metricx").MT5ForRegression
        return network.from_pretrained(folder, dtype=dtype).eval().requires_grad_(False)


def _random(name: str, shape: tuple[int, ...]) -> torch.Tensor:
    if len(shape) == 1:
        return 0.5 + torch.rand(shape)
    if name == OUTPUT_LAYER:
        return torch.zeros(shape)
    if name in (EMBEDDINGS, POSITION_BIAS):
        return torch.randn(shape)
    spread = 0.25 if name.endswith(".q.weight") else 1  # T5 does not scale its logits down
    return torch.randn(shape) * (spread / shape[1] ** 0.5)


def _save(folder: Path, config: dict[str, Any], state: dict[str, torch.Tensor], tokenizer: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    shutil.copyfile(tokenizer, folder / ("tokenizer.json" if tokenizer.suffix == ".json" else "spiece.model"))
    state |= {f"{stack}.embed_tokens.weight": state[EMBEDDINGS] for stack in ("encoder", "decoder")}
    torch.save(state, folder / "pytorch_model.bin")
    state[OUTPUT_LAYER][SCORE_TOKEN] = _spreading_output(folder)
    torch.save(state, folder / "pytorch_model.bin")
    return folder


def _spreading_output(folder: Path) -> torch.Tensor:
    """An output layer that spreads the sample's scores over the scale, so that the clamp hides no fault."""
    rows = [json.loads(line) for line in (SAMPLE / "dev.jsonl").read_text("utf-8").splitlines()[::4]]
    engine = open_model(folder, ModelOptions(device="cpu")).load()
    encoder, decoder = engine.network.encoder, engine.network.decoder
    batch = encoder.pack(engine.tokeniser.sequences({name: [row[name] for row in rows] for name in rows[0]}))
    decoder.output = torch.eye(encoder.shape.hidden)  # gives the decoder's last state in place of a logit
    states = decoder(encoder.encode(batch), batch)
    mean = states.mean(0)
    direction = torch.randn(len(mean), generator=torch.Generator().manual_seed(0))
    direction -= mean * (direction @ mean) / (mean @ mean)
    return mean * _TYPICAL_SCORE / (mean @ mean) + direction * _SPREAD / (states @ direction).std()
