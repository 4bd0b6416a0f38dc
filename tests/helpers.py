"""Models for tests, and small tools. Ray's workers import this module."""

import os
import shutil
import signal
import subprocess
import sys
import time
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa

from qe_ray import Model, Prediction


def checksum_scores(sources, translations):
    return np.array([zlib.crc32(f"{a}|{b}".encode()) / 2**32 for a, b in zip(sources, translations, strict=True)])


@dataclass(eq=False)
class Checksum(Model):
    """Scores a pair by a checksum of its text, so a misplaced score shows. Some translations sabotage it."""

    pause: float = 0  # seconds for each call
    log: Path | None = None  # gets a line for each call: process, Ray node, rows
    device: str = "cpu"
    identity: str = "checksum"

    bytes_per_second = 3e6

    def load(self):
        for path in self.files.values():
            path.read_bytes()  # the model's files must be readable where it runs
        return self

    def predict(self, rows):
        sources, translations = rows["src_text"], rows["tgt_text"]
        if self.log:
            ray = sys.modules.get("ray")
            node = ray.get_runtime_context().get_node_id() if ray and ray.is_initialized() else "-"
            with self.log.open("a") as file:
                print(os.getpid(), node, len(sources), file=file)
        time.sleep(self.pause)
        if "CRASH" in translations:
            os.kill(os.getpid(), signal.SIGKILL)
        if "RAISE" in translations:
            raise ValueError("sabotage")
        scores = checksum_scores(sources, translations)
        scores[[text == "NAN" for text in translations]] = np.nan
        return Prediction(scores, tokens=len(scores))

    def calls(self):
        lines = self.log.read_text().splitlines() if self.log.exists() else []
        return [(int(pid), node, int(rows)) for pid, node, rows in map(str.split, lines)]


@dataclass(eq=False)
class BreakingDevice(Checksum):
    """Like a GPU with a sticky error: from its second call on it fails, until its process ends.

    While `fuse` exists, the first process to see it removes it and is the only one to break.
    """

    fuse: Path | None = None
    calls_made = 0
    is_broken = False

    def predict(self, rows):
        self.calls_made += 1
        if self.calls_made == 2 and (self.fuse is None or self.fuse.exists()):
            self.is_broken = True
            if self.fuse:
                self.fuse.unlink()
        if self.is_broken:
            raise RuntimeError("CUDA error: an illegal memory access was encountered")
        return super().predict(rows)


class TorchThreads(Model):
    threads = 8

    def load(self):
        return self

    def predict(self, rows):
        import torch

        return Prediction([torch.get_num_threads()] * len(rows["tgt_text"]))


class Length(Model):
    fields = ("tgt_text",)
    details = {"words": int}  # noqa: RUF012
    lower_is_better = True

    def load(self):
        return self

    def predict(self, rows):
        words = [len(text.split()) for text in rows["tgt_text"]]
        return Prediction(list(map(len, rows["tgt_text"])), extras={"words": words})


def corpus(rows, **replaced):
    """Every tenth row repeats the one before. `replaced` puts a translation at a row's index."""
    numbers = [row - (row % 10 == 9) for row in range(rows)]
    translations = [f"Satz Nummer {number}, mit etwas Text." for number in numbers]
    for text, row in replaced.items():
        translations[row] = text
    sources = [f"Sentence number {number // 4}, with some text." for number in numbers]
    return pa.table({"id": range(rows), "src_text": sources, "tgt_text": translations})


def assert_scored_whole(found, table):
    """What an undisturbed run gives: every row once, in order, with its own score."""
    assert found["id"].equals(table["id"])
    expected = checksum_scores(table["src_text"].to_pylist(), table["tgt_text"].to_pylist())
    np.testing.assert_array_equal(found["qe_score"].to_numpy(), expected)


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return result


def running(processes):
    def is_running(process):
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return [process for process in processes if is_running(process)]


def qe_ray_process(*arguments, prefix=(), **options):
    command = [*prefix, sys.executable, "-m", "qe_ray", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, check=False, **options)


def isolated_or_skip():
    """The prefix that runs a command in a network of its own."""
    import pytest

    prefix = [sys.executable, "-m", "tests.isolated"]
    if subprocess.run([*prefix, "true"], capture_output=True, check=False).returncode and not os.environ.get("CI"):
        pytest.skip("cannot make a network namespace here")
    return prefix


def qe_ray_on_small_disk(folder, size, *arguments, **options):
    """Runs a command for which `folder` is a real disk of that size, such as "1m". Its files stay there afterwards."""
    import pytest

    # The shell's current folder stays the one under the mount.
    script = """
        disk=$1; cd "$disk" && mount -t tmpfs -o size="$2" tmpfs "$disk" || exit
        shift 2; (cd .. && "$@"); code=$?
        cp -R "$disk/." . && exit $code
    """
    prefix = ["unshare", "--mount", "--map-root-user", "sh", "-c", script, "sh", folder, size]
    can_mount = shutil.which("unshare") and not subprocess.run([*prefix, "true"], check=False).returncode
    if not can_mount and not os.environ.get("CI"):
        pytest.skip("cannot mount a small disk here")
    return qe_ray_process(*arguments, prefix=prefix, **options)
