"""Checkpoints in the released layout, for tests and benchmarks. Their scores mean nothing.

python -m benchmarks.stand_ins FOLDER   builds COMETKiwi-22's shape on XLM-R-large's weights.
"""

import argparse
import json
import shutil
from pathlib import Path
from typing import Any

import torch
import yaml

from qe_ray.models.comet.layout import weight_shapes
from qe_ray.models.comet.settings import COMET_DEFAULTS, REFERENCELESS, REGRESSION, UNIFIED, XCOMET, Settings
from qe_ray.options import SAMPLE

_KIWI = {"input_segments": ["mt", "src"], "layer_norm": False, "layer_transformation": "sparsemax"}
_XL = {"encoder_model": "XLM-RoBERTa-XL"}
FAMILIES: dict[str, tuple[str, dict[str, Any]]] = {
    "cometkiwi": (UNIFIED, _KIWI),
    "cometkiwi-xl": (UNIFIED, _KIWI | _XL),
    "xcomet": (XCOMET, _XL),
    "comet-qe": (REFERENCELESS, {"layer_norm": True}),
    "comet-da": (REGRESSION, {"layer_norm": False, "layer_transformation": "sparsemax"}),
}
# Layers, width and heads.
SIZES = {
    "tiny": (3, 32, 4),
    "narrow": (3, 128, 2),
    "small": (4, 256, 4),
    "base": (12, 768, 12),
    "large": (24, 1024, 16),
}


def write_encoder(folder: Path, size: str, tokenizer: Path | None = None) -> Path:
    """An XLM-R config of this size, with XLM-R's tokenizer unless another file is given."""
    if tokenizer is None:
        from qe_ray.models.files import HubRepository

        tokenizer = HubRepository("FacebookAI/xlm-roberta-base").get("tokenizer.json")
    layers, hidden, heads = SIZES[size]
    config = {
        "model_type": "xlm-roberta",
        "num_hidden_layers": layers,
        "hidden_size": hidden,
        "num_attention_heads": heads,
        "intermediate_size": 4 * hidden,
        "vocab_size": len(json.loads(tokenizer.read_bytes())["model"]["vocab"]),
        "max_position_embeddings": 514,
        "type_vocab_size": 1,
        "pad_token_id": 1,
        "layer_norm_eps": 1e-5,
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    shutil.copyfile(tokenizer, folder / "tokenizer.json")
    return folder


def build_plain(folder: Path, encoder: Path, family: str = "cometkiwi", seed: int = 0, **changes: Any) -> Path:
    """Random weights from the settings alone, for machines without unbabel-comet."""
    config = json.loads((encoder / "config.json").read_text())
    identifier, arguments = _arguments(family, str(encoder), config, changes)
    settings = Settings.from_comet(identifier, COMET_DEFAULTS[identifier] | arguments, config)
    torch.manual_seed(seed)
    state = {name: _random(name, shape) for name, shape in weight_shapes(settings, 1).items()}
    return _save(folder, identifier, arguments, state)


def build_with_comet(
    folder: Path, encoder: str | Path, family: str = "cometkiwi", pretrained: bool = False, **changes: Any
) -> Path:
    """unbabel-comet's own class, with uneven layer weights and a head whose scores spread widely."""
    from qe_ray.models.comet.unbabel_engine import import_comet, quiet_lightning
    from qe_ray.models.files import repository

    config = json.loads(repository(str(encoder)).get("config.json").read_text())
    identifier, arguments = _arguments(family, str(encoder), config, changes)
    model_class = import_comet().models.str2model[identifier]
    torch.manual_seed(0)
    with quiet_lightning(), torch.no_grad():
        model = model_class(**arguments, load_pretrained_weights=pretrained).eval()
        for name, parameter in model.named_parameters():
            if not (pretrained and name.startswith("encoder.")):
                parameter.copy_(_random(name, tuple(parameter.shape)))
        if identifier in (UNIFIED, XCOMET) and model.layerwise_attention:
            model.layerwise_attention.transform_fn = torch.softmax  # as it will be loaded
        _spread(model)
    return _save(folder, identifier, dict(model.hparams), model.state_dict())


def _arguments(
    family: str, encoder: str, config: dict[str, Any], changes: dict[str, Any]
) -> tuple[str, dict[str, Any]]:
    identifier, arguments = FAMILIES[family]
    hidden = config["hidden_size"]
    arguments = arguments | {"pretrained_model": encoder, "hidden_sizes": [3 * hidden, hidden]}
    if identifier in (UNIFIED, XCOMET):
        arguments["word_layer"] = config["num_hidden_layers"]
    return identifier, arguments | changes


def _random(name: str, shape: tuple[int, ...]) -> torch.Tensor:
    values = torch.randn(shape)
    if "scalar_parameters" in name:
        return values * 0.4
    if name.endswith(("gamma", "LayerNorm.weight", "layer_norm.weight")):
        return 1 + values * 0.1
    if len(shape) == 1:
        return values * 0.1
    return values if "word_embeddings" in name else values / shape[1] ** 0.5


def _spread(model: Any) -> None:
    """Scales the last layer so that the sample scores about 0.7 ± 0.15, as COMETKiwi's scores do."""
    rows = [json.loads(line) for line in (SAMPLE / "dev.jsonl").read_text("utf-8").splitlines()[::3]]
    samples = [{"src": row["src_text"], "mt": row["tgt_text"]} for row in rows]
    if model.requires_references():
        samples = [sample | {"ref": samples[0]["mt"]} for sample in samples]
    last = [layer for layer in model.estimator.ff if isinstance(layer, torch.nn.Linear)][-1]
    outputs = []
    hook = last.register_forward_hook(lambda _layer, _input, output: outputs.append(output))
    model.predict_step(model.prepare_for_inference(samples))
    hook.remove()
    scale = 0.15 / outputs[0].std()
    last.weight.mul_(scale)
    last.bias.copy_((last.bias - outputs[0].mean()) * scale + 0.7)


def _save(folder: Path, identifier: str, arguments: dict[str, Any], state: dict[str, torch.Tensor]) -> Path:
    (folder / "checkpoints").mkdir(parents=True, exist_ok=True)
    extra = {"encoder.model.embeddings.position_ids": torch.arange(514)[None]}
    saved = {"state_dict": dict(state) | extra, "hyper_parameters": arguments, "pytorch-lightning_version": "2.2.0"}
    torch.save(saved, folder / "checkpoints" / "model.ckpt")
    described = arguments | {"class_identifier": identifier}
    if identifier in (UNIFIED, XCOMET):
        described["layer_transformation"] = "sparsemax_patch"
    (folder / "hparams.yaml").write_text(yaml.safe_dump(described))
    return folder


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    print(build_with_comet(parser.parse_args().folder, "FacebookAI/xlm-roberta-large", pretrained=True))
