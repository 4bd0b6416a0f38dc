"""Ray Data tasks read the bundles, the usual actors score them, and a task writes each bundle that is complete."""

from __future__ import annotations

import uuid
from collections import Counter, defaultdict
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from typing import Any

import pyarrow as pa
import ray
import ray.data

from qe_ray.console import progress, say
from qe_ray.errors import UserError
from qe_ray.formatting import counted
from qe_ray.options import JobOptions
from qe_ray.scoring.job import described
from qe_ray.scoring.models import say_untrained_languages
from qe_ray.scoring.per_file.bundle import Bundle, Fed, Written
from qe_ray.scoring.placement import Pool
from qe_ray.scoring.pool import message, ray_errors_explained, score_on_ray
from qe_ray.scoring.runtime import pool_for
from qe_ray.scoring.summary import JobSummary
from qe_ray.scoring.units import Outcome

_MOST_BLOCKS = 1000  # of bundles: Ray Data is slow to plan many more
_MOST_ACTORS = 10_000
_LEAST_BYTES_AN_ACTOR = 16 << 10  # of files, for another actor to be worth starting


@ray.remote(num_cpus=0, scheduling_strategy="SPREAD")  # the actors may hold every CPU
def _on_worker(work: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return work(*arguments)
    except UserError as error:
        return error


class Pipeline:
    """Scores the bundles with one model after another, and writes them during the last model's turn."""

    def __init__(self, bundles: Sequence[Bundle], options: JobOptions) -> None:
        self.bundles, self.options, self.models = bundles, options, bundles[0].models
        self.summary, self._skipped_lines = JobSummary(), 0
        self._bytes = sum(file.size for bundle in bundles for file in bundle.files)
        self._failures: Counter[int] = Counter()  # by bundle
        self._language_codes: set[str] = set()

    def run(self) -> None:
        for metric, model in self.models.items():
            pool = pool_for(model, self.options)
            say(f"Scoring with {described(model)} on {counted(pool.actors, 'Ray actor')}")
            total = sum(len(bundle.files) for bundle in self.bundles)
            with closing(self._scored_bundles(metric, pool)) as scored, progress(total, "files") as advance:
                if metric == list(self.models)[-1]:
                    self._write(scored, _helpers(pool), advance)
                else:
                    for bundle in filter(None, scored):
                        advance(len(bundle.files))
        say(f"Scored {counted(self.summary.scored_pairs, 'new pair')}, and wrote {counted(self.summary.rows, 'row')}")
        if self._skipped_lines:
            say(f"Skipped {counted(self._skipped_lines, 'line')} that could not be read")
        say_untrained_languages(self.models.values(), self._language_codes)
        self.summary.say_flags()

    def _scored_bundles(self, metric: str, pool: Pool) -> Generator[Bundle | None]:
        """Each bundle once all its units are back, and None for other messages, so that the caller can get on."""
        fed: dict[int, int] = {}
        returned: dict[int, set[int]] = defaultdict(set)
        most_actors = min(_MOST_ACTORS, max(self.options.actors or 1, self._bytes // _LEAST_BYTES_AN_ACTOR))
        feed = self._feed(metric, pool)
        with closing(score_on_ray(feed, self.models[metric], pool, most_actors, self.options)) as messages:
            for content in messages:
                if isinstance(content, Fed):
                    number = content.bundle
                    fed[number] = content.units
                    self._language_codes |= content.language_codes
                else:
                    (number, unit), outcome = content
                    returned[number].add(unit)
                    self._count(metric, self.bundles[number], outcome)
                if fed.get(number) == len(returned[number]):
                    del fed[number], returned[number]
                    yield self.bundles[number]
                else:
                    yield None

    def _feed(self, metric: str, pool: Pool) -> ray.data.Dataset:
        stored, run, job_bytes = [ray.put(bundle) for bundle in self.bundles], uuid.uuid4().hex, self._bytes

        def read(batch: pa.Table) -> Iterator[pa.Table]:
            try:
                for number in batch["id"].to_pylist():
                    yield from map(message, ray.get(stored[number]).messages(metric, pool, run, job_bytes))
            except UserError as error:
                yield message(error)

        numbers = ray.data.from_items(
            [{"id": number} for number in range(len(stored))], override_num_blocks=min(len(stored), _MOST_BLOCKS)
        )
        readers = ray.data.TaskPoolStrategy(size=min(_helpers(pool), len(stored)))
        return numbers.map_batches(read, batch_size=None, batch_format="pyarrow", compute=readers, num_cpus=0)  # type: ignore[arg-type]

    def _count(self, metric: str, bundle: Bundle, outcome: Outcome) -> None:
        self.summary.scored_pairs += outcome.pairs
        self._failures[bundle.number] += len(outcome.failed)
        if outcome.failed and self.options.on_error == "stop":
            raise ray.get(_on_worker.remote(bundle.refusal, metric, outcome.failed))

    def _write(self, scored: Iterator[Bundle | None], writers: int, advance: Callable[[int], object]) -> None:
        writing: list[Any] = []

        def collect(down_to: int) -> None:
            while writing:
                done, _ = ray.wait(writing, timeout=None if len(writing) > down_to else 0)
                if not done:
                    return
                writing.remove(done[0])
                advance(self._note_written(done[0]))

        for bundle in scored:
            if bundle:
                writing.append(_on_worker.remote(bundle.write, self._failures[bundle.number]))
            collect(down_to=writers)
        collect(down_to=0)

    def _note_written(self, task: Any) -> int:
        with ray_errors_explained():
            written: Written | UserError = ray.get(task)
        if isinstance(written, UserError):
            raise written
        self.summary.rows += written.rows
        self.summary.flags += written.flags
        self._skipped_lines += written.skipped_lines
        return written.files


def _helpers(pool: Pool) -> int:
    """How many bundles are read at once, and how many written."""
    return max(2, pool.actors)
