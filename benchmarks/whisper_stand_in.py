"""Small Whispers in the layout of whisper-large-v3: 128 mel bins, a token for Cantonese, and weights in fp16.

python -m benchmarks.whisper_stand_in FOLDER   builds a random one of that model's width, with fewer layers.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import torch
import transformers

from qe_ray.models.files import HubRepository

TINY = "openai/whisper-tiny"
_CANTONESE = 50358  # every later token's id is one higher than in the earlier Whispers
_MEL_BINS = 128


def build_from_tiny(folder: Path) -> Path:
    """whisper-tiny's first layer is stretched to the bins, so it still hears. Cantonese gets Chinese's embedding."""
    network = transformers.WhisperForConditionalGeneration.from_pretrained(TINY)
    first, words = network.model.encoder.conv1.weight, network.model.decoder.embed_tokens.weight
    stretched = torch.nn.functional.interpolate(first.data.mT, _MEL_BINS, mode="linear").mT
    first.data = stretched.contiguous() * first.shape[1] / _MEL_BINS
    chinese = words.data[network.generation_config.lang_to_id["<|zh|>"]]
    words.data = torch.cat([words.data[:_CANTONESE], 0.5 * chinese[None], words.data[_CANTONESE:]])
    network.config.update({"num_mel_bins": _MEL_BINS, "vocab_size": len(words)})
    return _save(folder, network)


def build_random(folder: Path, width: int = 1280) -> Path:
    """As in whisper-large-v3-turbo, the decoder has fewer layers than the encoder. It writes at most 48 tokens."""
    config = transformers.WhisperConfig.from_pretrained(TINY)
    config.update({"num_mel_bins": _MEL_BINS, "vocab_size": config.vocab_size + 1, "d_model": width})
    config.init_std = 1.8 / width**0.5  # with smaller weights, it writes the same for every clip
    config.update({"encoder_layers": 3, "decoder_layers": 2, "max_target_positions": 48})
    for stack in ("encoder", "decoder"):
        config.update({f"{stack}_attention_heads": width // 64, f"{stack}_ffn_dim": 4 * width})
    torch.manual_seed(0)
    return _save(folder, transformers.WhisperForConditionalGeneration(config))


def _moved(token: int) -> int:
    return token + 1 if token >= _CANTONESE else token


def _save(folder: Path, network: Any) -> Path:
    network.half().save_pretrained(folder, max_shard_size="50MB")
    transformers.WhisperFeatureExtractor(feature_size=_MEL_BINS).save_pretrained(folder)

    generation = transformers.GenerationConfig.from_pretrained(TINY)
    generation.lang_to_id["<|yue|>"] = _CANTONESE
    generation.task_to_id = {task: _moved(token) for task, token in generation.task_to_id.items()}
    generation.forced_decoder_ids = [[1, None], [2, generation.task_to_id["transcribe"]]]
    generation.suppress_tokens = list(map(_moved, generation.suppress_tokens))
    generation.no_timestamps_token_id += 1
    generation.prev_sot_token_id += 1
    generation.max_length = network.config.max_target_positions
    generation.save_pretrained(folder)

    tokens = json.loads(HubRepository(TINY).get("tokenizer.json").read_bytes())
    added = [token | {"id": _moved(token["id"])} for token in tokens["added_tokens"]]
    added.append(added[0] | {"id": _CANTONESE, "content": "<|yue|>"})
    tokens["added_tokens"] = sorted(added, key=lambda token: token["id"])
    special = [token["content"] for token in tokens["added_tokens"] if token["special"]]
    (folder / "tokenizer.json").write_text(json.dumps(tokens))
    settings = {"tokenizer_class": "WhisperTokenizer", "additional_special_tokens": special, "pad_token": special[0]}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return folder


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    print(build_random(parser.parse_args().folder))
