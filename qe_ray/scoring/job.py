"""The scoring job: plan, score what is not finished, assemble."""

from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from functools import partial

import pyarrow as pa

from qe_ray.console import noise_diverted, progress, say
from qe_ray.devices import release_memory
from qe_ray.formatting import counted
from qe_ray.models.protocol import Model
from qe_ray.options import JobOptions
from qe_ray.scoring.assemble import assemble
from qe_ray.scoring.folder import JobFolder
from qe_ray.scoring.models import say_untrained_languages
from qe_ray.scoring.placement import Pool, fits_in_driver, local_pool, unit_bytes
from qe_ray.scoring.plan import Plan
from qe_ray.scoring.results import Results
from qe_ray.scoring.runtime import pool_for, ray_session
from qe_ray.scoring.summary import SCORING, JobSummary, failure_sentences, unscorable
from qe_ray.scoring.task import Task
from qe_ray.scoring.threads import score_on_threads
from qe_ray.scoring.units import Outcome, UnitScorer
from qe_ray.stopwatch import Stopwatch


class Job:
    """Creating it reads and checks every input. `run` then scores them with one model after another."""

    wording = SCORING

    def __init__(
        self,
        tasks: Sequence[Task],
        models: Mapping[str, Model],
        options: JobOptions,
        folder: JobFolder,
        stopwatch: Stopwatch | None = None,
    ) -> None:
        self.options, self.folder, self.stopwatch = options, folder, stopwatch or Stopwatch()
        with self.stopwatch.stage("plan"):
            self.plan = Plan(tasks, models.values())
            self.results = {metric: Results(self.plan, model, folder.parts) for metric, model in models.items()}
        self.summary = JobSummary(self.plan.rows)
        folder.has_finished_work |= any(results.count for results in self.results.values())

    def run(self) -> JobSummary:
        codes = {code for task in self.plan.tasks for code in task.language_codes}
        say_untrained_languages((results.model for results in self.results.values()), codes)
        for metric, results in self.results.items():
            pairs = len(results.pairs.keys)
            self.summary.distinct_pairs += pairs
            self.summary.reused_pairs += results.count
            counts = f"{counted(self.plan.rows, 'row')}, {counted(pairs, f'distinct {self.wording.item}')}"
            prefix = f"{metric}: " if len(self.results) > 1 else ""
            say(f"{prefix}{counts}, {results.count:,} of them already {self.wording.done}")
        if unfinished := {metric: results for metric, results in self.results.items() if results.pending_count}:
            with self.stopwatch.stage("score"):
                self._score(unfinished)
        with self.stopwatch.stage("write"):
            self.write()
        return self.summary

    def write(self) -> None:
        for task in self.plan.tasks:
            self.summary.flags += assemble(self.plan, task, self.results)
        self.summary.say_flags()

    def _score(self, unfinished: Mapping[str, Results]) -> None:
        on_ray = {}
        for metric, results in unfinished.items():
            if results.model.concurrency or fits_in_driver(results.model, self.options, results.pending_bytes):
                self._collect(metric, self._in_driver(results))
                if len(unfinished) > 1:
                    release_memory()
            else:
                on_ray[metric] = results
        if not on_ray:
            return
        with ExitStack() as stack:
            with self.stopwatch.stage("start"):
                stack.enter_context(noise_diverted(self.folder.ray_log))
                stack.enter_context(ray_session([results.model for results in on_ray.values()], self.options))
            for metric, results in on_ray.items():
                self._collect(metric, self._on_ray(results))

    def _units(self, results: Results, pool: Pool) -> Iterator[pa.Table]:
        return self.plan.units(results.model, results.pending, unit_bytes(results.model, pool, results.pending_bytes))

    def _in_driver(self, results: Results) -> Generator[Outcome]:
        model = results.model
        units = self._units(results, local_pool(model, 1))
        if model.concurrency:
            return score_on_threads(model, units, results.pending_count, results.parts)
        say(f"{self.wording.doing} with {model_label(model)} in this process")
        scorer = UnitScorer(model, "driver")
        return (scorer.score(unit) for unit in units)

    def _on_ray(self, results: Results) -> Generator[Outcome]:
        from qe_ray.scoring.feed import Feed

        with self.stopwatch.stage("start"):
            pool = pool_for(results.model, self.options)
            feed = Feed(self._units(results, pool), pool, self.folder.scratch)
        actors = counted(min(pool.actors, feed.most_actors), "Ray actor")
        say(f"{self.wording.doing} with {model_label(results.model)} on {actors}")
        return feed.outcomes(results.model, self.options)

    def _collect(self, metric: str, outcomes: Generator[Outcome]) -> None:
        results, wording = self.results[metric], self.wording
        where = partial(self.plan.where, results.model)
        failed: dict[bytes, str] = {}
        try:
            with closing(outcomes), progress(results.pending_count, f"{wording.item}s", wording.doing) as advance:
                for outcome in outcomes:
                    new_pairs = results.add(outcome.scored)
                    self.summary.count(metric, outcome)
                    self.summary.scored_pairs += new_pairs
                    failed |= outcome.failed
                    if failed and self.options.on_error == "stop":
                        raise unscorable(failed, where, wording)
                    advance(new_pairs + len(outcome.failed))
        finally:
            results.save()
            self.folder.has_finished_work |= results.parts.has_saved
        for sentence in failure_sentences(failed, where, wording):
            say(sentence)


def model_label(model: Model) -> str:
    return f"{model.name} ({model.device}, {model.precision})"
