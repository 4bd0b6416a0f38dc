"""Runs a model that only waits for a server: on threads of the driver, one row to a thread."""

import time
from collections.abc import Generator, Iterable, Sequence
from dataclasses import replace

import pyarrow as pa

from qe_ray.concurrency import Workers
from qe_ray.console import say
from qe_ray.formatting import counted
from qe_ray.models.protocol import Model
from qe_ray.scoring.journal import Journal
from qe_ray.scoring.parts import Parts
from qe_ray.scoring.units import Outcome, UnitScorer

_OUTCOME_SECONDS = 3  # each outcome becomes a part


def score_on_threads(model: Model, units: Iterable[pa.Table], row_count: int, parts: Parts) -> Generator[Outcome]:
    """The rows that finished in the last few seconds, as one outcome.

    Every result costs money or time, so a thread saves each to `parts` before it sends its next request.
    """
    say(f"Sending {counted(row_count, 'request')} to {model.name}, {model.concurrency} at a time")
    scorer, journal = UnitScorer(model, "driver"), Journal(parts)

    def score(row: pa.Table) -> Outcome:
        outcome = scorer.score(row)
        if outcome.pairs:
            journal.append(outcome.scored)
        return outcome

    rows = (unit.slice(at, 1) for unit in units for at in range(len(unit)))
    workers = Workers(score, rows, min(model.concurrency, row_count))
    has_ended, tokens, counted_until = False, 0, time.perf_counter()
    try:
        with workers:
            while not has_ended:
                has_ended = workers.wait(_OUTCOME_SECONDS)
                journal.compact()
                if arrived := workers.arrived():
                    started, counted_until = counted_until, time.perf_counter()
                    outcome = _merged(arrived, counted_until - started)
                    tokens += outcome.tokens
                    yield outcome
    finally:
        journal.compact()
        tokens += sum(outcome.tokens for outcome in workers.arrived())
        say(f"{model.name} used {counted(tokens, 'token')}")


def _merged(outcomes: Sequence[Outcome], seconds: float) -> Outcome:
    return replace(
        outcomes[0],
        scored=pa.concat_tables(outcome.scored for outcome in outcomes).combine_chunks(),
        failed={key: why for outcome in outcomes for key, why in outcome.failed.items()},
        pairs=sum(outcome.pairs for outcome in outcomes),
        tokens=sum(outcome.tokens for outcome in outcomes),
        seconds=seconds,
    )
