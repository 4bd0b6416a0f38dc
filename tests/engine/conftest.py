import pytest
import torch

from benchmarks.stand_ins import build_plain, write_encoder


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
def native():
    if torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
        pytest.skip("the native kernels need an x86 processor with AVX2")
