"""Readers feed the bundles to the usual scoring actors, and writers write each bundle that is complete."""

import uuid
from collections import Counter, defaultdict
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from functools import partial
from typing import Any

import pyarrow as pa
import ray
import ray.data
from ray.util import ActorPool

from qe_ray.console import progress, say
from qe_ray.errors import UserError
from qe_ray.formatting import counted
from qe_ray.options import JobOptions
from qe_ray.scoring.folder import JobFolder
from qe_ray.scoring.job import model_label
from qe_ray.scoring.models import say_untrained_languages
from qe_ray.scoring.per_file.bundle import Bundle, Fed, Written
from qe_ray.scoring.placement import Pool
from qe_ray.scoring.pool import MOST_ACTORS, message, ray_errors_explained, score_on_ray
from qe_ray.scoring.runtime import pool_for
from qe_ray.scoring.summary import JobSummary
from qe_ray.scoring.units import Outcome

_MOST_BLOCKS = 1000  # of bundles: Ray Data is slow to plan many more
_HELPERS_OF_GROWING_POOL = 4
_WRITER_RESTARTS = 20
_LEAST_BYTES_AN_ACTOR = 16 << 10  # of files, for another actor to be worth starting


class _Reader:
    """Turns the numbers of bundles into their messages."""

    def __init__(self, stored_bundles: list[Any], metric: str, pool: Pool, run: str, job_bytes: int) -> None:
        self._stored = stored_bundles
        self._messages_of = partial(Bundle.messages, metric=metric, pool=pool, run=run, job_bytes=job_bytes)

    def __call__(self, batch: pa.Table) -> Iterator[pa.Table]:
        try:
            for number in batch["id"].to_pylist():
                yield from map(message, self._messages_of(ray.get(self._stored[number])))
        except UserError as error:
            yield message(error)


class _Writer:
    """Calls a method of a bundle. Like the readers, it is an actor: Ray would start a process for each task."""

    def call(self, method: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return method(*arguments)
        except UserError as error:
            return error


def _start_writer() -> Any:
    # Calls fail over and over until a lost node is noticed, so it is the restarts that are limited.
    remote: Any = ray.remote(
        num_cpus=0, max_restarts=_WRITER_RESTARTS, max_task_retries=-1, scheduling_strategy="SPREAD"
    )
    return remote(_Writer).remote()


class Pipeline:
    """Scores the bundles with one model after another, and writes them during the last model's turn."""

    def __init__(self, bundles: Sequence[Bundle], options: JobOptions, folder: JobFolder) -> None:
        self.bundles, self.options, self.folder, self.models = bundles, options, folder, bundles[0].models
        self.summary, self._skipped_lines = JobSummary(), 0
        self._bytes = sum(file.size for bundle in bundles for file in bundle.files)
        self._failures: Counter[int] = Counter()  # by bundle
        self._language_codes: set[str] = set()

    def run(self) -> None:
        for metric, model in self.models.items():
            pool = pool_for(model, self.options)
            say(f"Scoring with {model_label(model)} on {counted(pool.actors, 'Ray actor')}")
            is_last = metric == list(self.models)[-1]
            writers = ActorPool([_start_writer() for _ in range(self._helpers(pool) if is_last else 0)])
            total = sum(len(bundle.files) for bundle in self.bundles)
            with closing(self._scored_bundles(metric, pool)) as scored, progress(total, "files") as advance:
                for bundle in scored:
                    advance(len(bundle.files))
                    if is_last:
                        self._start_writing(bundle, writers)
            while writers.has_next():
                self._finish_a_write(writers)
        say(f"Scored {counted(self.summary.scored_pairs, 'new pair')}, and wrote {counted(self.summary.rows, 'row')}")
        if self._skipped_lines:
            say(f"Skipped {counted(self._skipped_lines, 'line')} that could not be read")
        say_untrained_languages(self.models.values(), self._language_codes)
        self.summary.say_flags()

    def _scored_bundles(self, metric: str, pool: Pool) -> Generator[Bundle]:
        """Each bundle once all its units are back."""
        fed: dict[int, int] = {}
        returned: dict[int, set[int]] = defaultdict(set)
        most_actors = min(MOST_ACTORS, max(self.options.actors or 1, self._bytes // _LEAST_BYTES_AN_ACTOR))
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

    def _feed(self, metric: str, pool: Pool) -> ray.data.Dataset:
        count = len(self.bundles)
        numbers = ray.data.from_items(
            [{"id": number} for number in range(count)], override_num_blocks=min(count, _MOST_BLOCKS)
        )
        return numbers.map_batches(
            _Reader,  # type: ignore[arg-type]
            fn_constructor_args=(list(map(ray.put, self.bundles)), metric, pool, uuid.uuid4().hex, self._bytes),
            compute=ray.data.ActorPoolStrategy(size=self._helpers(pool), max_tasks_in_flight_per_actor=1),
            batch_size=None,
            batch_format="pyarrow",
            num_cpus=0,  # the scoring actors may hold every CPU
        )

    def _helpers(self, pool: Pool) -> int:
        """How many bundles are read at once, and how many written."""
        may_grow = pool.grows and any(model.device == "cuda" for model in self.models.values())
        return min(len(self.bundles), max(pool.actors, _HELPERS_OF_GROWING_POOL if may_grow else 1))

    def _count(self, metric: str, bundle: Bundle, outcome: Outcome) -> None:
        self.summary.scored_pairs += outcome.pairs
        self.folder.has_finished_work |= outcome.pairs > 0
        self._failures[bundle.number] += len(outcome.failed)
        if outcome.failed and self.options.on_error == "stop":
            writer = _start_writer()  # only a worker may read the files, to find the rows
            raise ray.get(writer.call.remote(bundle.refusal, metric, outcome.failed))

    def _start_writing(self, bundle: Bundle, writers: ActorPool) -> None:
        if not writers.has_free():
            self._finish_a_write(writers)
        failures = self._failures[bundle.number]
        writers.submit(lambda writer, write: writer.call.remote(write, failures), bundle.write)

    def _finish_a_write(self, writers: ActorPool) -> None:
        with ray_errors_explained():
            written: Written | UserError = writers.get_next_unordered()
        if isinstance(written, UserError):
            raise written
        self.summary.rows += written.rows
        self.summary.flags += written.flags
        self._skipped_lines += written.skipped_lines
