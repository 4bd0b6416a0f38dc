import numpy as np
import pytest
import torch

from benchmarks.stand_ins import build_plain, write_encoder
from qe_ray.options import ModelOptions


@pytest.fixture(scope="session")
def wide_encoder(small_encoder, tmp_path_factory):
    """Wide enough for every native kernel, which the tiny encoder's heads are not."""
    return write_encoder(tmp_path_factory.mktemp("wide-encoder"), "narrow", small_encoder / "tokenizer.json")


@pytest.fixture(scope="session")
def wide_model(wide_encoder, tmp_path_factory):
    return build_plain(tmp_path_factory.mktemp("wide-model"), wide_encoder)


@pytest.fixture(scope="session")
def texts(dev_rows):
    return [row["src_text"] for row in dev_rows], [row["tgt_text"] for row in dev_rows]


@pytest.fixture
def transcribed_warbles(tmp_path):
    """Runs a Whisper with random weights on clips of these lengths in seconds. A steady tone would be passed over."""
    from benchmarks import whisper_stand_in
    from benchmarks.spoken import RATE, sound_file
    from qe_ray.models.whisper import WhisperModel

    def warble(seconds):
        times = np.arange(seconds * RATE) / RATE
        return sound_file(0.5 * np.sin(2000 * times + 300 * np.sin(seconds * times)))

    def transcribed(lengths, device, precision):
        model = WhisperModel(str(tmp_path), ModelOptions(device=device, precision=precision), beams=3)
        return model.load().predict({"audio": list(map(warble, lengths)), "src_lang": ["", "de"][: len(lengths)]})

    whisper_stand_in.build_random(tmp_path, width=128)
    return transcribed


@pytest.fixture
def native():
    if torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
        pytest.skip("the native kernels need an x86 processor with AVX2")
