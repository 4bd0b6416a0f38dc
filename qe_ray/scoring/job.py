"""The scoring job: plan, score what is not finished, assemble."""

from __future__ import annotations

import shutil
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from qe_ray.console import noise_diverted, progress, say
from qe_ray.errors import UserError
from qe_ray.formatting import counted
from qe_ray.models.recipe import Recipe
from qe_ray.options import ScoreOptions
from qe_ray.scoring.assemble import assemble
from qe_ray.scoring.keys import KEY
from qe_ray.scoring.placement import Pool, fits_in_driver, local_pool, unit_bytes
from qe_ray.scoring.plan import Plan, Task
from qe_ray.scoring.results import Results
from qe_ray.scoring.units import Outcome, UnitScorer
from qe_ray.stopwatch import Stopwatch
from qe_ray.tables.columns import TEXT_COLUMNS
from qe_ray.tables.locations import Location
from qe_ray.tables.outputs import writing
from qe_ray.tables.spool import Spool


@dataclass
class JobSummary:
    rows: int
    distinct_pairs: int
    reused_pairs: int
    scored_pairs: int = 0
    flags: Counter[str] = field(default_factory=Counter)
    actors: dict[str, dict[str, Any]] = field(default_factory=dict)

    def described(self) -> dict[str, Any]:
        counts = {name: value for name, value in vars(self).items() if name != "actors"}
        return {"counts": counts, "actors": [{"name": name, **rates} for name, rates in self.actors.items()]}

    def count(self, outcome: Outcome) -> None:
        actor = self.actors.setdefault(outcome.actor, {"device": outcome.device, "pairs": 0, "tokens": 0, "seconds": 0})
        actor["pairs"] += len(outcome.scored)
        actor["tokens"] += outcome.tokens
        actor["seconds"] += outcome.seconds
        for name in ("pairs", "tokens"):
            actor[f"{name}_per_second"] = actor[name] / max(actor["seconds"], 1e-9)


def score_tables(
    tasks: Sequence[Task],
    recipe: Recipe,
    options: ScoreOptions,
    folder: Location,
    stopwatch: Stopwatch,
    after_checks: Callable[[], object],
) -> JobSummary:
    """The caller holds `folder`. `after_checks` runs once every input has been read and found sound."""
    with _scratch(folder) as scratch:
        with stopwatch.stage("plan"):
            plan = Plan(tasks, TEXT_COLUMNS[: 2 + recipe.use_reference], scratch)
            after_checks()
            results = Results(plan.keys, recipe, folder)
        summary = JobSummary(len(plan.slots), len(plan.keys), results.count)
        say(
            f"{counted(summary.rows, 'row')}, {counted(summary.distinct_pairs, 'distinct pair')}, "
            f"{summary.reused_pairs:,} of them already scored"
        )
        if results.count < len(plan.keys):
            with stopwatch.stage("score"), ExitStack() as stack:
                with stopwatch.stage("start"):
                    outcomes = _start(stack, plan, results, recipe, options, scratch)
                _collect(outcomes, plan, results, summary, options)
        with stopwatch.stage("write"):
            for planned in plan.tasks:
                summary.flags += assemble(plan, planned, results, recipe.signature)
    if summary.flags:
        say("Flagged rows: " + ", ".join(f"{count:,} {flag}" for flag, count in sorted(summary.flags.items())))
    return summary


def _start(
    stack: ExitStack, plan: Plan, results: Results, recipe: Recipe, options: ScoreOptions, scratch: Path
) -> Iterator[Outcome]:
    text_bytes = plan.bytes_per_pair * (len(plan.keys) - results.count)
    how = f"{recipe.checkpoint.name} ({recipe.device}, {recipe.precision})"

    def units(pool: Pool) -> Iterator[Any]:
        size = unit_bytes(recipe, pool, text_bytes)
        return plan.units(results.pending, size, by_source=not recipe.checkpoint.settings.joint)

    if fits_in_driver(recipe, options, text_bytes):
        say(f"Scoring with {how} in this process")
        return map(UnitScorer(recipe, "driver").score, units(local_pool(recipe, 1)))

    from qe_ray.scoring.runtime import ray_session

    stack.enter_context(noise_diverted(scratch.with_name(".qe-ray-ray.log")))
    pool = stack.enter_context(ray_session(recipe, options))
    from qe_ray.scoring.pool import score_on_ray

    spool = Spool(scratch / "units")
    for unit in units(pool):
        spool.append(unit)
    say(f"Scoring with {how} on {counted(min(pool.actors, len(spool)), 'Ray actor')}")
    return stack.enter_context(closing(score_on_ray(spool, recipe, pool, options)))  # type: ignore[type-var]


def _collect(
    outcomes: Iterator[Outcome], plan: Plan, results: Results, summary: JobSummary, options: ScoreOptions
) -> None:
    try:
        with progress(len(plan.keys) - results.count, "pairs") as advance:
            for outcome in outcomes:
                new = results.add(outcome.scored)
                summary.count(outcome)
                summary.scored_pairs += new
                if outcome.failed and options.on_error == "stop":
                    raise _unscorable(outcome.failed, plan)
                advance(new + len(outcome.failed))
    finally:
        results.save()


def _unscorable(failed: dict[bytes, str], plan: Plan) -> UserError:
    named = [
        f"{plan.where(np.frombuffer(key, KEY)[0])} cannot be scored: {why}." for key, why in list(failed.items())[:5]
    ]
    more = [f"So it is with {counted(len(failed) - 5, 'more row')}."] * (len(failed) > 5)
    way_out = "Finished work is kept. Correct or remove such rows, or pass --on-error skip to `qe-ray score`."
    return UserError(" ".join([*named, *more, way_out]))


@contextmanager
def _scratch(folder: Location) -> Iterator[Path]:
    """Beside a local output, since the system's temporary folder is often small or in memory."""
    with ExitStack() as stack:
        parent = folder.path if folder.is_local else stack.enter_context(tempfile.TemporaryDirectory())
        scratch = Path(parent).resolve() / ".qe-ray-work"
        shutil.rmtree(scratch, ignore_errors=True)  # a killed job's
        with writing(scratch):
            scratch.mkdir()
        stack.callback(shutil.rmtree, scratch, ignore_errors=True)
        yield scratch
