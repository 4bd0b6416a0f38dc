"""Each folder here holds files of one format version, as the demo wrote them. They must open for good."""

import json
import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

import qe_ray
from qe_ray.signature import Signature

VERSIONS = sorted(Path(__file__).parent.glob("[0-9]*"))
pytestmark = pytest.mark.parametrize("stored", VERSIONS, ids=lambda folder: folder.name)


def test_scores_and_calibration_give_the_same_submission(stored):
    found = qe_ray.submit(stored / "scores.parquet", stored / "calibration.json")
    for run in ("primary", "contrastive-partition"):
        np.testing.assert_allclose(found[run].to_numpy(), np.loadtxt(stored / f"{run}.all.txt"), rtol=1e-12)
    ranges = qe_ray.intervals(stored / "scores.parquet", stored / "calibration.json", level=0.5)
    assert (ranges["human_low"].to_numpy() < ranges["human_high"].to_numpy()).all()


def test_a_finished_part_is_reused(stored, sample, tmp_path):
    signature = Signature(**json.loads((stored / "run.json").read_text())["signature"])
    parts = tmp_path / "parts" / signature.key
    parts.mkdir(parents=True)
    shutil.copy(stored / "part.parquet", parts / "part-0.parquet")
    found = qe_ray.score(sample / "test.jsonl", tmp_path, model=signature.model, device="cpu")
    assert found["qe_score"].equals(pq.read_table(stored / "scores.parquet")["qe_score"])
    assert len(list(tmp_path.glob("parts/*/*"))) == 1
