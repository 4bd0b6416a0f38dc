"""Progress for people. The command line shows it on standard error; a library call logs it."""

import logging
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

_logger = logging.getLogger("qe_ray")
_terminal: TextIO | None = None
_LOG_LINE_SECONDS = 15


def say(message: str) -> None:
    if _terminal:
        print(message, file=_terminal, flush=True)
    else:
        _logger.info(message)


@contextmanager
def attached() -> Iterator[None]:
    """Takes a copy of standard error that `noise_diverted` leaves alone."""
    global _terminal
    with os.fdopen(os.dup(2), "w", encoding=sys.stderr.encoding, errors="backslashreplace") as _terminal:
        try:
            yield
        finally:
            _terminal = None


@contextmanager
def noise_diverted(log: Path) -> Iterator[None]:
    """On the command line, sends all other output to a file: no switch of Ray's silences it fully."""
    if not _terminal:
        yield
        return

    def point(targets: list[int]) -> None:
        sys.stdout.flush()
        sys.stderr.flush()
        for descriptor, target in enumerate(targets, 1):
            os.dup2(target, descriptor)

    originals = [os.dup(1), os.dup(2)]
    with log.open("wb") as file:
        point([file.fileno()] * 2)
        try:
            yield
        finally:
            point(originals)
            for descriptor in originals:
                os.close(descriptor)


@contextmanager
def progress(total: int, unit: str, doing: str = "Scoring") -> Iterator[Callable[[int], object]]:
    """A bar on a terminal; elsewhere a whole line now and then, which reads well in a log."""
    from tqdm import tqdm

    stream = _terminal or sys.stderr
    if stream.isatty():
        with tqdm(total=total, unit=f" {unit}", desc=doing, file=stream, smoothing=0.1) as bar:
            yield bar.update
        return
    started = shown = time.monotonic()
    done = 0

    def advance(count: int) -> None:
        nonlocal done, shown
        done += count
        now = time.monotonic()
        if count and (done == total or now - shown >= _LOG_LINE_SECONDS):
            shown, rate = now, done / max(now - started, 1e-6)
            left = tqdm.format_interval((total - done) / rate)
            say(f"{doing}: {done:,} of {total:,} {unit} ({done / total:.0%}), {rate:,.1f}/s, {left} left")

    yield advance
