import shutil

import pytest
import torch

import qe_ray
from qe_ray import MismatchError, UserError
from qe_ray.options import OPEN_MODEL


def test_the_limit_grows_with_the_scale_of_the_scores(comet, model, tmp_path):
    path = shutil.copytree(model, tmp_path / "scaled") / "checkpoints" / "model.ckpt"
    saved = torch.load(path)
    for part in ("weight", "bias"):
        saved["state_dict"][f"estimator.ff.6.{part}"] *= 100_000
    torch.save(saved, path)
    (check,) = qe_ray.verify(model=tmp_path / "scaled", device="cpu", rows=8).to_pylist()
    assert 1e-4 < check["found"] < check["limit"]


def test_int8_is_held_to_unbabel_comet(comet, model):
    (check,) = qe_ray.verify(model=model, device="cpu", precision="int8").to_pylist()
    assert "unbabel-comet" in check["check"]
    assert 0 < check["found"] < check["limit"]


def test_other_families_are_held_to_their_own_fp32():
    (check,) = qe_ray.verify(model=OPEN_MODEL, device="cpu", precision="bf16", rows=8).to_pylist()
    assert 0 < check["found"] < check["limit"]
    with pytest.raises(UserError, match="--precision int8"):
        qe_ray.verify(model=OPEN_MODEL, device="cpu")
    with pytest.raises(UserError, match="nothing to compare"):
        qe_ray.verify(model="chrf")


def test_verify_passes_and_can_fail(comet, cli, model, monkeypatch):
    code, output, _ = cli("verify", "--model", model, "--rows", 8)
    assert (code, output.split()[-1]) == (0, "ok")
    assert qe_ray.verify(model=model, precision="fp16", rows=16)["passed"].to_pylist() == [True]
    monkeypatch.setattr("qe_ray.models.comet.network._layer_shares", lambda *_: {3: 1.0})
    code, output, _ = cli("verify", "--model", model, "--rows", 8)
    assert code == 1
    assert "MISMATCH" in output


def test_verify_holds_cometkiwi_22_to_its_published_scores(model, tmp_path):
    impostor = shutil.copytree(model, tmp_path / "models--Unbabel--wmt22-cometkiwi-da" / "snapshots" / "abc")
    with pytest.raises(MismatchError, match=r"published scores.*MISMATCH"):
        qe_ray.verify(model=impostor, rows=4)
