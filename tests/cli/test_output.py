import inspect
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import qe_ray
from qe_ray.cli import main


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize("more", [[], ["--json", "--by", "doc_id"]])  # within the buffer, and past it
def test_full_standard_output_is_named(rated_file, more):
    with Path("/dev/full").open("w") as full:
        command = [sys.executable, "-m", "qe_ray", "compare", rated_file, *more]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True, check=False)
    assert done.returncode == 2
    assert done.stderr.endswith("cannot write to standard output: the disk is full.\n")


@pytest.mark.parametrize("encoding", ["ascii", "cp1252"])  # as in the C locale, and in a pipe on Windows
def test_results_are_utf8_whatever_the_locale(rated_file, cli, encoding):
    command = [sys.executable, "-m", "qe_ray", "evaluate", rated_file]
    done = subprocess.run(command, env=os.environ | {"PYTHONIOENCODING": encoding}, capture_output=True, check=True)
    assert not done.stdout.isascii()
    assert done.stdout.decode() == cli("evaluate", rated_file)[1]


def test_triton_prints_nothing_at_exit(rated_file):
    pytest.importorskip("triton")
    program = "import sys, triton; from qe_ray.cli import main; sys.exit(main())"
    done = subprocess.run([sys.executable, "-c", program, "evaluate", rated_file], capture_output=True, check=True)
    assert b"leaked" not in done.stderr


@pytest.mark.parametrize("name", [name for name in qe_ray.__all__ if not name.endswith("Error")])
def test_help_shows_every_keyword(name):
    public = getattr(qe_ray, name)
    assert public.__doc__
    assert inspect.Parameter.VAR_KEYWORD not in [each.kind for each in inspect.signature(public).parameters.values()]


def test_without_a_command_it_lists_them_all(capsys):
    with pytest.raises(SystemExit):
        main([])
    listed = re.findall(r"^  ([a-z]+)  ", capsys.readouterr().out, re.MULTILINE)
    assert sorted(listed) == [name for name in qe_ray.__all__ if name.islower() and name != "read_audio"]
