"""Runs a model that only waits for a server: on threads of the driver, one row to a thread."""

from __future__ import annotations

from collections.abc import Generator, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, as_completed, wait

import pyarrow as pa

from qe_ray.scoring.units import Outcome, UnitScorer


def score_on_threads(scorer: UnitScorer, units: Iterable[pa.Table]) -> Generator[Outcome]:
    """In no particular order."""
    with ThreadPoolExecutor(scorer.model.concurrency) as pool:
        in_flight: set[Future[Outcome]] = set()
        for row in (unit.slice(at, 1) for unit in units for at in range(len(unit))):
            if len(in_flight) >= scorer.model.concurrency:
                done, in_flight = wait(in_flight, return_when=FIRST_COMPLETED)
                yield from (future.result() for future in done)
            in_flight.add(pool.submit(scorer.score, row))
        yield from (future.result() for future in as_completed(in_flight))
