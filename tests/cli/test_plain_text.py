import json
import os
import pty
import subprocess
import sys

import pyarrow.parquet as pq
import pytest

import qe_ray


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in {
        "src.txt": "One.\n\nThree.\n",
        "a/out.txt": " Eins. \r\n\r\nDrei.",
        "b/out.txt": "1\n2\n3\n",
    }.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(text.encode())
    return ["score", "-s", "src.txt", "-t", "a/out.txt", "b/out.txt"]


def test_comet_scores_way(cli, files, model, tmp_path):
    code, output, errors = cli(*files, "--model", model, "--gpus", 0, "--to_json", "scores.json", "-o", "out")
    expected = qe_ray.Scorer(model, device="cpu").score(["One.", "", "Three."], ["Eins.", "", "Drei."])
    first, second, signature = output.splitlines()
    assert (code, first) == (0, f"a/out.txt\tscore: {expected.mean():.4f}")
    assert second.startswith("b/out.txt\t")
    assert "|engine:fast|precision:fp32|" in signature
    assert "2 empty" in errors
    segment = json.loads((tmp_path / "scores.json").read_text())["a/out.txt"][0]
    assert segment == {"src": "One.", "mt": "Eins.", "COMET": pytest.approx(expected[0], abs=1e-5)}
    assert pq.read_table("out/scores.parquet")["doc_id"].to_pylist() == [1, 2, 3] * 2
    assert cli("compare", "out/scores.parquet")[0] == cli("rerank", "out/scores.parquet", "-o", "best.txt")[0] == 0
    assert len((tmp_path / "best.txt").read_text().splitlines()) == 3


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (["short.txt"], "src.txt has 3 lines, short.txt has 1 line"),
        (["absent.txt"], "absent.txt does not exist"),
        (["a/out.txt"], "given twice"),
        (["-s", "short.txt", "-t", "short.txt"], "give quoted globs"),
        (["--batch_size", "8"], "--batch-tokens"),
        (["-r", "src.txt"], "reads no reference"),
        (["--to_json", "src.txt"], "is an input"),
    ],
)
def test_mistakes_exit_with_2_and_one_message(cli, files, model, tmp_path, more, message):
    (tmp_path / "short.txt").write_text("x\n")
    code, output, errors = cli(*files, *more, "--model", model)
    assert (code, output, errors.count("\n")) == (2, "", 1)
    assert message in errors


def test_terminal_gets_one_bar_with_rate_and_time_left(files, model):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "qe_ray", *files, "--model", model]
    subprocess.run(
        command,
        stderr=theirs,
        stdout=subprocess.DEVNULL,
        check=True,
        env=os.environ | {"TQDM_NCOLS": "90", "TQDM_NROWS": "20"},
    )
    shown = os.read(ours, 1 << 16).decode()
    (bar,) = [line for line in shown.split("\n") if "%|" in line]
    assert "6/6 [" in bar
    assert "<00:00" in bar
    assert "pairs/s" in bar
