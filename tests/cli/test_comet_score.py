import json

import pytest

from tests.helpers import qe_ray_process


@pytest.mark.parametrize(
    ("sources", "translations", "num_samples", "written"),
    [
        (b"a\nb\nc\nd\n", b"1\n\xff\n3\n\xff\n", 1, ["1", None, "3", None]),
        (b"a\n\xff\n\xff\n", b"1\n2\n3\n", 1, ["1", None, None]),
        (b"a\nb\nc\n", b"1\n\xff\n3\n4\n\xff\n\xff\n", 2, ["1", None, "3", "4", None, None]),
    ],
)
def test_skipped_lines_keep_their_places_in_the_json(tmp_path, sources, translations, num_samples, written):
    (tmp_path / "mt").write_bytes(translations)
    options = ["--model", "tests.helpers:Length", "--on-error", "skip", "--to_json", "scores.json"]
    piped = {"input": sources.decode(errors="surrogateescape"), "errors": "surrogateescape"}
    done = qe_ray_process("score", "-s", "-", "-t", "mt", "--num_samples", num_samples, *options, cwd=tmp_path, **piped)
    assert done.returncode == 0, done.stderr
    assert [segment["mt"] for segment in json.loads((tmp_path / "scores.json").read_text())["mt"]] == written
