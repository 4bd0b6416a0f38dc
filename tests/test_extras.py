import subprocess
import sys

import pytest

from benchmarks.mock_llm import MockServer, completion
from qe_ray import Scorer, UserError

WITHOUT_A_MODULE = (
    "import sys; sys.modules[sys.argv[1]] = None; from qe_ray.cli import main; sys.exit(main(sys.argv[2:]))"
)


@pytest.mark.parametrize(
    ("module", "extra", "command"),
    [
        ("python_calamine", "excel", "filter rows.xlsx --top 1 -o kept.csv"),
        ("xlsxwriter", "excel", "filter rows.csv --top 1 -o kept.xlsx"),
        ("openai", "llm", "score rows.csv --model da:m --llm-url {url} -o out"),
    ],
)
def test_a_missing_extra_is_named_with_the_command_that_installs_it(tmp_path, module, extra, command):
    (tmp_path / "rows.xlsx").touch()
    (tmp_path / "rows.csv").write_text("src,mt,qe_score\nHello,Hallo,1\n")
    with MockServer(lambda request: completion({"score": 1})) as server:
        arguments = [sys.executable, "-c", WITHOUT_A_MODULE, module, *command.format(url=server.url).split()]
        done = subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 2
    assert f"pip install 'qe-ray[{extra}]'" in done.stderr


@pytest.mark.parametrize("flaw", ["no extra", "transformers 5"])
def test_unbabel_comet_that_cannot_run_gets_the_commands_that_install_it(comet, model, monkeypatch, flaw):
    if flaw == "no extra":
        monkeypatch.setitem(sys.modules, "entmax", None)
    else:
        monkeypatch.setattr("importlib.metadata.version", lambda name: "5.27.1")
    with pytest.raises(UserError) as refusal:
        Scorer(model, engine="comet")
    assert f'".[comet]" && pip install --no-deps unbabel-comet=={comet.__version__}' in str(refusal.value)


def test_a_python_without_libzstd_lacks_only_zst_files(tmp_path):
    (tmp_path / "rows.csv").write_text("src,mt,qe_score\nHello,Hallo,1\n")
    command = [sys.executable, "-c", WITHOUT_A_MODULE, "_zstd", "filter", "rows.csv", "--top", "1", "-o"]
    subprocess.run([*command, "kept.csv.gz"], cwd=tmp_path, check=True)
    done = subprocess.run([*command, "kept.csv.zst"], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 2
    assert "built without libzstd" in done.stderr
