import json
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch

import qe_ray
from qe_ray import Scorer, UserError, devices
from qe_ray.engine.packing import Batcher
from qe_ray.models.tokens import one_behind


@pytest.fixture(scope="module")
def texts(dev_rows):
    return [row["src_text"] for row in dev_rows], [row["tgt_text"] for row in dev_rows]


@pytest.fixture(scope="module")
def exact(model, texts):
    return Scorer(model, device="cpu").score(*texts)


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_half_precision_stays_close(model, texts, exact, precision):
    drift = np.sqrt(np.mean((Scorer(model, precision=precision).score(*texts) - exact) ** 2))
    assert 0 < drift < 0.05 * exact.std()


def test_rows_keep_their_order_through_chunks_of_every_size(model):
    scorer, translations = Scorer(model, device="cpu"), [str(number) for number in range(12_000)]
    expected = scorer.score(["x"] * 120, translations[::100])
    np.testing.assert_allclose(scorer.score(["x"] * 12_000, translations)[::100], expected, atol=1e-5)


def test_a_chunk_is_finished_only_after_the_next_has_started():
    events = []

    def start(chunk):
        events.append(f"start {chunk}")
        return lambda: events.append(f"finish {chunk}") or chunk

    assert list(one_behind(map(start, "abc"))) == ["a", "b", "c"]
    assert events == ["start a", "start b", "finish a", "start c", "finish b", "finish c"]


def test_out_of_memory_halves_the_batch():
    def cramped(batch):
        if len(batch.ids) > 60:
            raise torch.OutOfMemoryError
        return batch.firsts(batch.ids).tolist()

    batcher = Batcher(torch.device("cpu"), "fp32", 500, pad_id=None)
    assert batcher.map_each([[number] * (1 + number) for number in range(40)], cramped) == list(range(40))


def test_many_rows_keep_their_order(model, texts):
    scorer, translations = Scorer(model, device="cpu"), [str(number) for number in range(2500)]
    found = scorer.score(["x"] * 2500, translations)
    np.testing.assert_allclose(found[::499], scorer.score(["x"] * 6, translations[::499]), rtol=0, atol=1e-5)


@pytest.mark.parametrize("kind", [list, iter, pd.Series, pl.Series, pa.array])
def test_any_column_of_text_will_do(model, kind):
    found = Scorer(model).score(kind(["a", "a", "a", "a"]), kind(["b", None, "", "b"]))
    assert (found[0], found[1]) == (found[3], found[2])
    assert found[0] != found[1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((["a"], ["b", "c"]), "1 sources, 2 translations"),
        (("ab", "cd"), "one string"),
        ((["a"], [7]), r"translations\[0\] is a int"),
        ((["a"], ["b"], ["c"]), "reads no reference"),
        ((["a" * 1_000_001], ["b"]), "over 1 MB"),
    ],
)
def test_bad_arguments_are_named(model, arguments, message):
    with pytest.raises(UserError, match=message):
        Scorer(model).score(*arguments)


def test_no_rows_no_scores(model):
    assert Scorer(model).score([], []).shape == (0,)


def test_slurm_allocation_bounds_the_cpus(monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    assert devices.cpu_count() == 1


@pytest.mark.skipif(devices.gpu_count() > 0, reason="needs a machine without a GPU")
def test_absent_gpu_is_refused_at_once(model, sample):
    with pytest.raises(UserError, match="sees no GPU"):
        qe_ray.score(sample / "dev.jsonl", model=model, device="cuda")


def test_engine_imports_neither_ray_nor_arrow(model):
    code = f"import qe_ray, sys, json; qe_ray.Scorer({str(model)!r}).score('a b'.split(), 'c d'.split());"
    loaded = json.loads(subprocess.check_output([sys.executable, "-c", code + "print(json.dumps(list(sys.modules)))"]))
    assert not {"ray", "polars", "pyarrow", "numba", "transformers"} & set(loaded)
