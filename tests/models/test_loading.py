import collections
import json
import os
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import torch
import yaml

from benchmarks.stand_ins import build_plain, write_encoder
from qe_ray import Scorer, UserError
from qe_ray.models.registry import open_model
from qe_ray.options import ModelOptions
from tests.helpers import qe_ray_process

PAIR = (["A house.", "A tree."], ["Ein Haus.", "Ein Baum."])


def open_checkpoint(place):
    return open_model(place, ModelOptions()).checkpoint


@pytest.fixture
def copy(model, tmp_path):
    return shutil.copytree(model, tmp_path / "model")


def edit(folder, change, zipped=True):
    path = folder / "checkpoints" / "model.ckpt"
    saved = torch.load(path)
    change(saved)
    torch.save(saved, path, _use_new_zipfile_serialization=zipped)


def test_folder_and_file_are_one_model(model, other_model):
    identity = open_checkpoint(model).identity
    assert open_checkpoint(model / "checkpoints" / "model.ckpt").identity == identity
    assert open_checkpoint(other_model).identity != identity


def test_identity_follows_contents_and_not_place(model, copy):
    assert open_checkpoint(copy).identity == open_checkpoint(model).identity
    (copy / "hparams.yaml").write_text("class_identifier: unified_metric")  # now sparsemax
    assert open_checkpoint(copy).identity != open_checkpoint(model).identity


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


class Settings(dict):
    pass


@pytest.mark.parametrize("zipped", [True, False], ids=["zip", "before torch 1.6"])
def test_foreign_objects_are_neither_run_nor_in_the_way(model, copy, tmp_path, zipped):
    def add(saved):
        saved["callbacks"] = {Trap: Trap(tmp_path / "ran"), "queue": collections.deque([np.arange(3), {1}])}
        saved["hyper_parameters"] = Settings(saved["hyper_parameters"], train_data=tmp_path)
        saved["state_dict"] = collections.OrderedDict(saved["state_dict"], module=torch.nn.Linear(2, 2))

    edit(copy, add, zipped)
    with (copy / "hparams.yaml").open("a") as file:
        file.write(f"trap: !!python/object/apply:os.mkdir ['{tmp_path}/ran']\n")
    np.testing.assert_array_equal(Scorer(copy).score(*PAIR), Scorer(model).score(*PAIR))
    assert not (tmp_path / "ran").exists()


def test_half_precision_and_strided_weights_load(model, copy):
    def store_otherwise(saved):
        for name, tensor in saved["state_dict"].items():
            if tensor.is_floating_point():
                saved["state_dict"][name] = tensor.half().t().contiguous().t()

    edit(copy, store_otherwise)
    np.testing.assert_allclose(Scorer(copy).score(*PAIR), Scorer(model).score(*PAIR), atol=5e-3)


@pytest.mark.parametrize(
    ("described", "lightning", "place", "expected"),
    [
        ("sparsemax_patch", "2.2.0", "mine", "softmax"),
        ("sparsemax", "1.8.2", "mine", "softmax"),
        ("sparsemax", "2.2.0", "models--Unbabel--wmt23-cometkiwi-da-xl/snapshots/abc", "softmax"),
        ("sparsemax", "2.2.0", "mine", "sparsemax"),
    ],
)
def test_released_models_mix_with_softmax(model, tmp_path, described, lightning, place, expected):
    folder = shutil.copytree(model, tmp_path / place)
    edit(folder, lambda saved: saved.update({"pytorch-lightning_version": lightning}))
    (folder / "hparams.yaml").write_text(f"class_identifier: unified_metric\nlayer_transformation: {described}")
    assert open_checkpoint(folder).settings.mix == expected


def test_released_settings_are_implemented(shared_data, copy, small_encoder):
    released = yaml.safe_load((shared_data / "wmt22-cometkiwi-da.hparams.yaml").read_text())
    released |= {"pretrained_model": str(small_encoder), "hidden_sizes": [96, 32]}
    edit(copy, lambda saved: saved.update(hyper_parameters=released))
    settings = Scorer(copy).inner.checkpoint.settings
    assert (settings.mix, settings.pool, settings.span_layer) == ("softmax", "cls", None)


@pytest.mark.parametrize("engine", ["fast", "comet"])
def test_missing_weight_is_refused(copy, engine, request):
    if engine == "comet":
        request.getfixturevalue("comet")
    edit(copy, lambda saved: saved["state_dict"].pop("estimator.ff.3.bias"))
    with pytest.raises(UserError, match=r"lacks 1 .* estimator\.ff\.3\.bias"):
        Scorer(copy, engine=engine)


@pytest.mark.parametrize("change", [{"activations": "Relu"}, {"encoder_model": "RemBERT"}, {"sent_layer": 99}])
def test_unknown_setting_points_to_the_other_engine(copy, change):
    edit(copy, lambda saved: saved["hyper_parameters"].update(change))
    with pytest.raises(UserError, match="--engine comet"):
        Scorer(copy)


def test_comet_engine_runs_what_the_fast_one_refuses(comet, small_encoder, tmp_path):
    folder = build_plain(tmp_path, small_encoder, "comet-qe", pool="max")
    with pytest.raises(UserError, match="pool: max"):
        Scorer(folder)
    assert np.ptp(Scorer(folder, engine="comet").score(*PAIR)) > 0


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda whole: whole[: len(whole) // 2], "cut short"),
        (lambda whole: b"", "cut short"),
        (lambda whole: b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "git lfs pull"),
        (None, "is missing"),
    ],
)
@pytest.mark.parametrize("zipped", [True, False], ids=["zip", "before torch 1.6"])
def test_damaged_download_is_named(copy, damage, message, zipped):
    edit(copy, lambda saved: None, zipped)
    path = copy / "checkpoints" / "model.ckpt"
    path.write_bytes(damage(path.read_bytes())) if damage else path.unlink()
    with pytest.raises(UserError, match=message):
        open_checkpoint(copy)


def test_name_without_its_owner_gets_the_hub_id():
    with pytest.raises(UserError, match="--model Unbabel/wmt20-comet-qe-da"):
        Scorer("wmt20-comet-qe-da")


def test_training_folder_needs_a_choice_only_among_several_checkpoints(model, copy):
    first = (copy / "checkpoints" / "model.ckpt").rename(copy / "checkpoints" / "epoch=0-step=10.ckpt")
    assert open_checkpoint(copy).identity == open_checkpoint(model).identity
    shutil.copy(first, copy / "checkpoints" / "epoch=1-step=20.ckpt")
    for folder in (copy, copy / "checkpoints"):
        with pytest.raises(UserError, match=r"holds 2 checkpoints, such as epoch=0.*--model ") as refusal:
            open_checkpoint(folder)
        assert open_checkpoint(str(refusal.value).split()[-1]).identity == open_checkpoint(model).identity


@pytest.mark.parametrize("stated", ["lab/encoder", "/on/the/training/machine"])
@pytest.mark.parametrize("relative", [False, True])
def test_local_encoder_in_hparams_is_used(model, copy, small_encoder, stated, relative):
    edit(copy, lambda saved: saved["hyper_parameters"].update(pretrained_model=stated))
    local = shutil.copytree(small_encoder, copy / "infoxlm")
    described = yaml.safe_load((copy / "hparams.yaml").read_text())
    described["pretrained_model"] = local.name if relative else str(local)
    (copy / "hparams.yaml").write_text(yaml.safe_dump(described))
    assert open_checkpoint(copy).tokenizer_path.parent == local
    np.testing.assert_array_equal(Scorer(copy).score(*PAIR), Scorer(model).score(*PAIR))


def test_encoder_folder_of_another_machine_is_named(copy):
    edit(copy, lambda saved: saved["hyper_parameters"].update(pretrained_model="/on/the/training/machine"))
    (copy / "hparams.yaml").write_text("class_identifier: unified_metric")
    with pytest.raises(UserError, match=r"from /on/the/training/machine, .* Set pretrained_model"):
        open_checkpoint(copy)


@pytest.fixture
def hub(copy, small_encoder, tmp_path):
    """A Hub on loopback with one COMET model and its encoder. Gives a runner and the paths asked for."""
    edit(copy, lambda saved: saved["hyper_parameters"].update(pretrained_model="lab/encoder"))
    (copy / "hparams.yaml").write_text((copy / "hparams.yaml").read_text().replace(str(small_encoder), "lab/encoder"))
    asked = set()

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            repo, _, name = self.path[1:].partition("/resolve/")
            asked.add(f"{repo}/{name.partition('/')[2]}")
            folder = {"lab/kiwi": copy, "lab/encoder": small_encoder}.get(repo)
            body = (folder / name.partition("/")[2]).read_bytes() if folder else b""
            self.send_response(200 if folder else 401)
            headers = {"X-Repo-Commit": "a" * 40, "ETag": f'"{len(body)}"', "Content-Length": len(body)}
            if not folder:
                headers["X-Error-Code"] = "GatedRepo" if repo.startswith("Unbabel") else "RepoNotFound"
            for key, value in headers.items():
                self.send_header(key, value)
            self.end_headers()
            return body

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        variables = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(tmp_path / "hub")}
        variables |= {"HF_HUB_OFFLINE": "0", "HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_ETAG_TIMEOUT": "60"}
        yield lambda *arguments, **more: qe_ray_process(*arguments, env=os.environ | variables | more), asked
        server.shutdown()


def test_only_needed_files_are_fetched_and_then_work_offline(hub, sample, tmp_path):
    run, asked = hub
    assert run("fetch", sample / "dev.jsonl", "--model", "lab/kiwi", "-o", tmp_path / "saved").returncode == 0
    needed = {"kiwi/hparams.yaml", "kiwi/checkpoints/model.ckpt", "encoder/config.json", "encoder/tokenizer.json"}
    assert {name for name in asked if not name.startswith("api/")} == {f"lab/{name}" for name in needed}
    shutil.rmtree(tmp_path / "hub")
    saved, output = tmp_path / "saved", tmp_path / "out"
    done = run("run", "--train", saved / "dev.parquet", "--model", saved / "model", "-o", output, HF_HUB_OFFLINE="1")
    assert done.returncode == 0, done.stderr
    assert json.loads((output / "run.json").read_text())["signature"]["model"] == "lab/kiwi"


@pytest.mark.parametrize(
    ("model_arguments", "message"),
    [((), "is gated: accept its licence"), (("--model", "lab/absent"), "neither a folder here nor a model")],
)
def test_hub_refusals_name_the_cause(hub, sample, tmp_path, model_arguments, message):
    done = hub[0]("score", sample / "dev.jsonl", "-o", tmp_path / "out", *model_arguments)
    assert done.returncode == 2
    assert message in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_half_precision_load_makes_no_second_copy(model, small_encoder, tmp_path):
    folder = build_plain(tmp_path, write_encoder(tmp_path / "e", "base", small_encoder / "tokenizer.json"), "xcomet")
    program = f"""
import re, qe_ray.engine.kernels as kernels, qe_ray.models.comet.joint_engine, qe_ray.models.scorer as scorer
import qe_ray.engine.products as products
kernels.cpu_multiplies, products.has_onednn = lambda dtype: True, lambda: False  # keep true halves, as a GPU does
peak = lambda: 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
scorer.Scorer({str(model)!r}, device="cpu", precision="fp16")  # loads the libraries
before = peak()
scorer.Scorer({str(folder)!r}, device="cpu", precision="fp16").engine
print(peak() - before)
"""
    grown = int(subprocess.check_output([sys.executable, "-c", program]))
    share = grown / (folder / "checkpoints" / "model.ckpt").stat().st_size
    assert 0.45 < share < 0.8  # the halves alone are 0.5 of the fp32 file
