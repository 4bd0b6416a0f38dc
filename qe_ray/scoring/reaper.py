"""Cleans up after a private Ray whose driver was killed. Left alone, its agents linger for a minute."""

from __future__ import annotations

import contextlib
import shutil
import subprocess
import sys
from collections.abc import Iterator

import psutil


@contextlib.contextmanager
def reaped(folder: str, roots: list[int]) -> Iterator[None]:
    """If this process dies inside the context, the children of `roots` are killed and `folder` is removed."""
    command = [sys.executable, "-P", __file__, folder, *map(str, roots)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL, start_new_session=True) as reaper:
        try:
            yield
        finally:
            reaper.kill()


if __name__ == "__main__":
    children = [child for pid in sys.argv[2:] for child in psutil.Process(int(pid)).children()]
    sys.stdin.read()  # returns when the driver is gone
    for child in children:
        with contextlib.suppress(psutil.Error):  # psutil also notices an id that was reused
            child.kill()
    shutil.rmtree(sys.argv[1], ignore_errors=True)
