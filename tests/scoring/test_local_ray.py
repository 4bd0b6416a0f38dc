"""The job on the private Ray that it starts, and on a caller's."""

import os
import signal
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import psutil
import pyarrow.parquet as pq
import pytest

import qe_ray
from qe_ray import UserError
from qe_ray.scoring.ray_internals import private_ray
from tests.helpers import (
    BreakingDevice,
    Checksum,
    TorchThreads,
    assert_scored_whole,
    checksum_scores,
    corpus,
    qe_ray_on_small_disk,
    running,
    wait_for,
)

DRIVER = """
import signal, sys, pathlib, qe_ray
signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job inherits it as ignored
from tests.helpers import BreakingDevice, Checksum, TorchThreads, corpus
folder = pathlib.Path(sys.argv[1])
qe_ray.score(corpus(4000), folder / "out", actors=2, model=Checksum(1, folder / "calls"))
"""


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT])
def test_killed_driver_leaves_nothing_behind_and_resumes(model, tmp_path, ending):
    with subprocess.Popen([sys.executable, "-c", DRIVER, tmp_path], stderr=subprocess.DEVNULL) as driver:
        wait_for(lambda: list(tmp_path.glob("out/parts/*/part-*")))
        children = psutil.Process(driver.pid).children(recursive=True)
        driver.send_signal(ending)
    assert len(children) > 3
    assert not (tmp_path / "out" / "scores.parquet").exists()
    finished = sum(len(pq.read_table(part)) for part in tmp_path.glob("out/parts/*/part-*"))
    engine = Checksum(log=tmp_path / "resumed")
    assert_scored_whole(qe_ray.score(corpus(4000), tmp_path / "out", model=engine), corpus(4000))
    assert 0 < sum(rows for *_, rows in engine.calls()) == 3600 - finished
    wait_for(lambda: not running(children), 20)


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT])
def test_signal_while_ray_starts_leaves_nothing_behind(tmp_path, ending):
    def with_an_agent():
        children = psutil.Process(driver.pid).children(recursive=True)
        return children if len(children) > len(psutil.Process(driver.pid).children()) else None

    with subprocess.Popen([sys.executable, "-c", DRIVER, tmp_path], stderr=subprocess.DEVNULL) as driver:
        children = wait_for(with_an_agent)
        driver.send_signal(ending)
    wait_for(lambda: not running(children), 20)


def test_full_temporary_folder_is_named(tmp_path):
    pq.write_table(corpus(1), rows := tmp_path / "rows.parquet")
    command = ["score", rows, "--model", "tests.helpers:Checksum", "--actors", 1, "-o", tmp_path / "out"]
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # Ray cannot use one with a long path
        done = qe_ray_on_small_disk(folder, "1m", *command, env=os.environ | {"TMPDIR": folder})
    assert done.returncode == 2
    assert f"{folder} is full, and Ray cannot start" in done.stderr


def test_private_ray_ends_with_the_job_and_scores_do_not_depend_on_actors(model, sample):
    import ray

    before = dict(os.environ)
    found = qe_ray.score(sample / "train.jsonl", model={"qe_score": model, "sum": Checksum()}, device="cpu", actors=2)
    assert found["sum"].to_pylist() == list(
        checksum_scores(found["src_text"].to_pylist(), found["tgt_text"].to_pylist())
    )
    assert not ray.is_initialized()
    assert dict(os.environ) == before
    expected = qe_ray.Scorer(model, device="cpu").score(found["src_text"], found["tgt_text"])
    np.testing.assert_allclose(found["qe_score"].to_numpy(), expected, rtol=0, atol=1e-5)


class TestOnCallersRay:
    @pytest.fixture(scope="class", autouse=True)
    @classmethod
    def ray(cls):
        import ray

        with pytest.MonkeyPatch.context() as patch, ExitStack() as stack:
            patch.setenv("OMP_NUM_THREADS", "1")
            stack.enter_context(private_ray(cpus=2, gpus=0))
            yield ray
            assert ray.is_initialized()

    def test_killed_actor_costs_no_row(self, model, tmp_path):
        engine, table = Checksum(0.3, tmp_path / "calls"), corpus(4000)
        with ThreadPoolExecutor() as pool:
            job = pool.submit(qe_ray.score, table, model=engine, actors=2)
            wait_for(lambda: len(engine.calls()) >= 3 or job.done())
            os.kill(engine.calls()[-1][0], signal.SIGKILL)
            assert_scored_whole(job.result(), table)
        assert sum(rows for *_, rows in engine.calls()) > 3600

    def test_row_that_kills_its_actor_is_named(self, model):
        with pytest.raises(UserError, match="row 18 cannot be scored: it kills the actor"):
            qe_ray.score(corpus(30, CRASH=17), model=Checksum(), actors=1)

    def test_row_that_kills_its_actor_can_be_skipped(self, model):
        table = corpus(30, CRASH=17)
        found = qe_ray.score(table, model=Checksum(), actors=1, on_error="skip")
        assert found["qe_score"].null_count == 1
        assert_scored_whole(found.filter(np.arange(30) != 17), table.filter(np.arange(30) != 17))

    def test_broken_device_is_replaced_and_no_row_is_blamed(self, tmp_path):
        (fuse := tmp_path / "fuse").touch()
        model, table = BreakingDevice(fuse=fuse), corpus(400)
        model.bytes_per_second = 1000  # several units
        assert_scored_whole(qe_ray.score(table, model=model, actors=1, on_error="skip"), table)
        assert not fuse.exists()

    def test_actor_uses_its_cpus_whatever_the_shell_exports(self):
        assert qe_ray.score(corpus(1), model=TorchThreads(), actors=1)["qe_score"].to_pylist() == [2]

    def test_comet_engine_in_the_actors(self, comet, model, sample):
        slow, fast = (
            qe_ray.score(sample / "test.jsonl", model=model, device="cpu", **how)
            for how in ({"engine": "comet", "actors": 1}, {})
        )
        np.testing.assert_allclose(slow["qe_score"].to_numpy(), fast["qe_score"].to_numpy(), rtol=0, atol=1e-5)

    def test_actor_class_in_a_users_pipeline(self, ray, model, dev_rows):
        scored = ray.data.from_items(dev_rows, override_num_blocks=2).map_batches(
            qe_ray.ScoringActor,
            fn_constructor_args=[model],
            batch_format="pyarrow",
            batch_size=32,
            compute=ray.data.ActorPoolStrategy(size=1),
        )
        rows = scored.take_all()
        expected = qe_ray.Scorer(model).score([row["src_text"] for row in rows], [row["tgt_text"] for row in rows])
        assert len(rows) == len(dev_rows)
        np.testing.assert_allclose([row["qe_score"] for row in rows], expected, rtol=0, atol=1e-5)


def test_actor_class_takes_rays_other_batch_formats(model):
    actor, table = qe_ray.ScoringActor(model), corpus(5)
    arrays = {name: table[name].to_numpy() for name in table.column_names}
    assert (
        list(actor(arrays)["qe_score"])
        == list(actor(table.to_pandas())["qe_score"])
        == actor(table)["qe_score"].to_pylist()
    )
