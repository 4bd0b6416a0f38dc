"""Each folder here holds files of one format version, as the demo wrote them. They must open for good."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

import qe_ray
from qe_ray.models.protocol import Wrapper
from qe_ray.models.registry import open_model
from qe_ray.options import ModelOptions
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
    made_by = Signature.from_json(json.loads((stored / "run.json").read_text())["signature"])

    class AsItWas(Wrapper):
        """Today's model under the scoring version of the part: a later version rightly scores again."""

        @property
        def signature(self):
            return replace(self.inner.signature, version=made_by.version)

        def load(self):
            raise AssertionError("the part was not reused")

    parts = tmp_path / "parts" / made_by.key
    parts.mkdir(parents=True)
    (part,) = stored.glob("part*.parquet")
    shutil.copy(part, parts / part.name.replace("part.", "part-0."))
    model = AsItWas(open_model(made_by.model, ModelOptions(device="cpu")))
    scores = qe_ray.score(sample / "test.jsonl", tmp_path, model=model)
    assert scores["qe_score"].equals(pq.read_table(stored / "scores.parquet")["qe_score"])
