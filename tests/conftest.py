import json
import os
import tempfile
from pathlib import Path

import pytest

# Ray reads these on import. The home folder's file stops its probes of cloud metadata addresses.
_HOME = Path(tempfile.mkdtemp(prefix="qe-home-"))
(_HOME / "ray_bootstrap_config.yaml").write_text("{}")
os.environ.setdefault("HF_HOME", str(Path.home() / ".cache" / "huggingface"))
os.environ.pop("RAY_ADDRESS", None)
os.environ.update(
    HOME=str(_HOME),
    XDG_CACHE_HOME=str(_HOME / ".cache"),
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
    RAY_USAGE_STATS_ENABLED="0",
    RAY_USAGE_STATS_REPORT_URL="",
    AWS_EC2_METADATA_DISABLED="true",
    OMP_WAIT_POLICY="passive",  # spinning threads would starve the other process of tests
    PYTHONPATH=str(Path(__file__).parents[1]),  # Ray's workers import the tests' engines
)

from hypothesis import settings  # noqa: E402

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """The tests of Ray spend much of their time waiting, so `make test` runs other folders beside them."""
    for item in items:
        waits_for_ray = item.path.parent.name in ("cluster", "scoring")
        item.add_marker(pytest.mark.xdist_group("ray" if waits_for_ray else item.path.parent.name))


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public test data is not beside the checkout")
    return folder


@pytest.fixture(scope="session")
def gpu():
    from qe_ray.devices import gpu_count

    if not gpu_count():
        pytest.skip("needs a GPU")
    return "cuda"


@pytest.fixture(params=["cpu", "gpu"])
def device(request):
    return "cpu" if request.param == "cpu" else request.getfixturevalue("gpu")


@pytest.fixture(scope="session")
def comet():
    """The oracle. CI must have it."""
    from qe_ray.models.comet.model import has_comet
    from qe_ray.models.comet.unbabel_engine import import_comet

    if not has_comet() and not os.environ.get("CI"):
        pytest.skip("unbabel-comet is not installed")
    return import_comet()


@pytest.fixture(scope="session")
def small_encoder(tmp_path_factory):
    """A tiny encoder's files, with a tokenizer of single characters that needs no download."""
    from tokenizers import Tokenizer, models, pre_tokenizers, processors

    from benchmarks.stand_ins import SAMPLE, write_encoder

    special = ["<s>", "<pad>", "</s>", "<unk>"]
    characters = sorted(set((SAMPLE / "train.jsonl").read_text("utf-8") + "▁0123456789"))
    tokenizer = Tokenizer(models.Unigram([(piece, -1.0) for piece in special + characters], unk_id=3))
    tokenizer.add_special_tokens(special)
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    tokenizer.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
    folder = tmp_path_factory.mktemp("encoder")
    tokenizer.save(str(folder / "built.json"))
    return write_encoder(folder, "tiny", folder / "built.json")


@pytest.fixture(scope="session")
def model(tmp_path_factory, small_encoder):
    """A tiny stand-in for COMETKiwi."""
    from benchmarks.stand_ins import build_plain

    return build_plain(tmp_path_factory.mktemp("model"), small_encoder)


@pytest.fixture(scope="session")
def other_model(tmp_path_factory, small_encoder):
    from benchmarks.stand_ins import build_plain

    return build_plain(tmp_path_factory.mktemp("other-model"), small_encoder, seed=1)


@pytest.fixture(scope="session")
def sample():
    from benchmarks.stand_ins import SAMPLE

    return SAMPLE


@pytest.fixture(scope="session")
def dev_rows(sample):
    return [json.loads(line) for line in (sample / "dev.jsonl").read_text("utf-8").splitlines()]


@pytest.fixture
def cli(capfd):
    """Runs the command line in this process, and gives (exit code, output, errors)."""
    from qe_ray.cli import main

    def call(*arguments):
        capfd.readouterr()
        return (main(list(map(str, arguments))), *capfd.readouterr())

    return call


@pytest.fixture(scope="session")
def rated():
    """Two language pairs with the same doc_ids, four systems, and a metric that follows the human scores."""
    import numpy as np
    import pyarrow as pa

    generator, rows = np.random.default_rng(0), []
    for document in range(120):
        for language in ("de", "zh"):
            for rank, system in enumerate("abcd"):
                quality = generator.normal(0.75 - 0.03 * rank, 0.1)
                rows.append(
                    {"doc_id": f"doc{document}", "tgt_system": system, "src_lang": "en", "tgt_lang": language}
                    | {
                        "src_text": f"source {document} " + "word " * (document % 9),
                        "domain": ("news", "talk")[document % 2],
                    }
                    | {"tgt_text": f"{language} {system} {document}", "qe_score": quality + generator.normal(0, 0.08)}
                    | {"score": float(np.clip(round(quality * 20) * 5, 0, 100))}
                )
    return pa.Table.from_pylist(rows)


@pytest.fixture(scope="session")
def rated_file(rated, tmp_path_factory):
    import pyarrow.parquet as pq

    pq.write_table(rated, path := tmp_path_factory.mktemp("rated") / "rated.parquet")
    return path
