"""Cleans up after a private Ray, however its driver ends. Left alone, Ray's agents linger for a minute."""

import contextlib
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial

import psutil


@contextlib.contextmanager
def reaped(folder: str) -> Iterator[Callable[[], object]]:
    """When the context or this process ends, the Ray that is started in `folder` is killed and the folder removed.

    Call what it yields once that Ray has started.
    """
    with subprocess.Popen(
        [sys.executable, "-P", __file__, folder],
        bufsize=0,
        stdin=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    ) as reaper:
        assert reaper.stdin
        try:
            yield partial(reaper.stdin.write, b"1")
        finally:
            reaper.communicate(b"12")  # the pipe's end would not do: a fork of this process may hold it open


def _processes_of(folder: str) -> set[psutil.Process]:
    """Ray's services name its randomly named folder on their command lines. Their children soon rename themselves."""
    processes = set()
    for process in psutil.process_iter(["cmdline"]):
        if any(f"={folder}{os.sep}" in argument for argument in process.info["cmdline"] or ()):
            with contextlib.suppress(psutil.Error):
                processes |= {process, *process.children()}
    return processes


def _reap(folder: str) -> None:
    processes = set()
    with ThreadPoolExecutor(1) as reader:
        started = reader.submit(sys.stdin.buffer.read, 1)
        while not wait([started], timeout=0.2).done:
            processes |= _processes_of(folder)
    processes |= _processes_of(folder)
    sys.stdin.buffer.read(1)  # returns when the driver says so, or is gone
    for process in processes | _processes_of(folder):
        with contextlib.suppress(psutil.Error):  # psutil also notices an id that was reused
            process.kill()
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    _reap(sys.argv[1])
