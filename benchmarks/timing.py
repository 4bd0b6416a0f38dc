import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable


def peak_gigabytes() -> float:
    """Of this process's resident memory, mapped files included."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def in_turns(*contenders: Callable[[], object], rounds: int = 7, budget: float = 8) -> list[float]:
    """Median seconds. Each runs until it has had its rounds or its budget; a first run of several warms it up."""
    times: list[list[float]] = [[] for _ in contenders]
    for _ in range(rounds):
        for work, taken in zip(contenders, times, strict=True):
            if sum(taken) < budget:
                taken.append(seconds(work))
    return [statistics.median(taken[1:] or taken) for taken in times]


def process(*command: object) -> str:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return done.stdout
