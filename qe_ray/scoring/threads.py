"""Runs a model that only waits for a server: on threads of the driver, one row to a thread."""

from __future__ import annotations

import time
from collections.abc import Generator, Iterable, Sequence
from dataclasses import replace

import pyarrow as pa

from qe_ray.concurrency import Workers
from qe_ray.scoring.journal import Journal
from qe_ray.scoring.parts import Parts
from qe_ray.scoring.units import Outcome, UnitScorer

_OUTCOME_SECONDS = 3  # each outcome becomes a part


def score_on_threads(scorer: UnitScorer, units: Iterable[pa.Table], parts: Parts) -> Generator[Outcome]:
    """The rows that finished in the last few seconds, as one outcome. The caller saves it before it asks for more.

    Every result costs money or time, so when the job ends early, those that the caller has not saved go to `parts`.
    """
    journal = Journal(parts)

    def score(row: pa.Table) -> Outcome:
        outcome = scorer.score(row)
        journal.append(outcome.scored)
        return outcome

    rows = (unit.slice(at, 1) for unit in units for at in range(len(unit)))
    workers = Workers(score, rows, scorer.model.concurrency)
    unsaved: list[Outcome] = []
    has_ended, counted_until = False, time.perf_counter()
    try:
        with workers:
            while not has_ended:
                has_ended = workers.wait(_OUTCOME_SECONDS)
                if unsaved := workers.arrived():
                    started, counted_until = counted_until, time.perf_counter()
                    yield _merged(unsaved, counted_until - started)
                    unsaved = []
    except (Exception, KeyboardInterrupt):
        if unsaved := unsaved + workers.arrived():  # so that their tokens are counted
            yield replace(_merged(unsaved, time.perf_counter() - counted_until), failed={})
            unsaved = []
        raise
    finally:
        results = _merged([scorer.outcome(), *unsaved, *workers.arrived()], 0).scored
        if len(results):
            parts.save(results)
        journal.discard()


def _merged(outcomes: Sequence[Outcome], seconds: float) -> Outcome:
    return Outcome(
        pa.concat_tables(outcome.scored for outcome in outcomes).combine_chunks(),
        {key: why for outcome in outcomes for key, why in outcome.failed.items()},
        outcomes[0].actor,
        outcomes[0].device,
        pairs=sum(outcome.pairs for outcome in outcomes),
        tokens=sum(outcome.tokens for outcome in outcomes),
        seconds=seconds,
    )
