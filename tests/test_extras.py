import subprocess
import sys

import pytest

from benchmarks.mock_llm import MockServer, completion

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
