import numpy as np
import pytest

import qe_ray
from benchmarks.stand_ins import build_plain
from qe_ray import UserError


def test_mbr_averages_over_the_other_candidates(cli, small_encoder, model, tmp_path):
    folder = build_plain(tmp_path, small_encoder, "comet-da")
    candidates = ["ein Haus", "das Haus", "ein Haus", "eine Maus"]
    table = {"src": ["a house"] * 4 + ["alone"], "mt": [*candidates, "allein"]}
    scorer = qe_ray.Scorer(folder)
    expected = [
        scorer.score(["a house"] * 3, [candidate] * 3, np.delete(candidates, at)).mean()
        for at, candidate in enumerate(candidates)
    ]
    picks = qe_ray.mbr(table, model=folder)
    assert picks["tgt_text"].to_pylist() == [candidates[np.argmax(expected)], "allein"]
    assert picks["mbr_score"][0].as_py() == pytest.approx(max(expected), abs=1e-5)
    with pytest.raises(UserError, match="reference-based"):
        qe_ray.mbr(table, model=model)

    (sources := tmp_path / "src.en").write_text("a house\na house\n")
    (samples := tmp_path / "samples.de").write_text("\n".join([*candidates, "a house", "A house.", "a house", "Haus"]))
    aligned = [tmp_path / "best.en", tmp_path / "best.de"]
    assert cli("mbr", "-s", sources, "-t", samples, "--num_samples", 4, "--model", folder, "-o", *aligned)[0] == 0
    assert [file.read_text() for file in aligned] == [
        "a house\na house\n",
        f"{candidates[np.argmax(expected)]}\nHaus\n",
    ]


@pytest.mark.parametrize("files", ["-s a.en b.en -t a.de b.de", "-s a.en -t a.de -s b.en -t b.de"])
def test_several_files_of_sources_get_the_form_for_shards(cli, tmp_path, files):
    code, _, errors = cli("mbr", *files.split(), "-o", tmp_path / "best.txt")
    assert (code, "give quoted globs" in errors) == (2, True)
