"""The Ray Data pipeline: a feed of units, then a pool of actors.

Each row of the dataset is one pickled message, so that Ray neither splits nor merges units. The actors
turn a `Unit` into its outcome, and pass any other message on to the driver.
"""

import logging
import os
import pickle
from collections.abc import Generator, Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa
import ray
import ray.data

from qe_ray.devices import use_threads
from qe_ray.errors import UserError
from qe_ray.models.files import file_digest
from qe_ray.models.protocol import Model
from qe_ray.options import JobOptions
from qe_ray.scoring.coordinator import Coordinator, History, on_this_node
from qe_ray.scoring.parts import Parts
from qe_ray.scoring.placement import Pool
from qe_ray.scoring.units import BrokenEngineError, Outcome, UnitScorer
from qe_ray.tables.spool import from_bytes

MOST_ACTORS = 10_000
_CRASHES_BEFORE_ROW_BY_ROW = 2
_UNEXPLAINED_CRASHES, _CULPRITS = 4, 8  # in one unit, before the job gives up
_LOADING_SECONDS = 1800


@dataclass(frozen=True)
class Unit:
    """Some pairs to score. With `parts`, the actor saves their results there, and the driver gets only counts."""

    id: Hashable
    rows: bytes
    parts: Parts | None = None


def message(content: object) -> pa.Table:
    return pa.table({"message": [pickle.dumps(content)]})


class UnitActor:
    """Scores units with one model, and narrows down a unit that keeps killing its actor."""

    def __init__(
        self, model: Model, digests: Mapping[str, str], coordinator: Any, threads: int, skip_errors: bool
    ) -> None:
        use_threads(threads)
        self.model, self.digests, self.coordinator, self.skip_errors = model, digests, coordinator, skip_errors
        self.scorer: UnitScorer | None = None  # loaded within a unit, where a crash is counted

    def __call__(self, batch: pa.Table) -> pa.Table:
        unit = pickle.loads(batch["message"][0].as_py())
        if not isinstance(unit, Unit):
            return batch
        try:
            outcome = self._score(unit)
            if unit.parts:
                unit.parts.save(outcome.scored)
                outcome = replace(outcome, scored=outcome.scored.schema.empty_table())
        except BrokenEngineError as error:
            # A CUDA error sticks to its process. Ray starts a new one, and gives it the unit again.
            ray.get(self.coordinator.broke_down.remote(unit.id, str(error)))
            os._exit(1)
        except UserError as error:
            return message(error)
        return message((unit.id, outcome))

    def _score(self, unit: Unit) -> Outcome:
        history = ray.get(self.coordinator.begin.remote(unit.id, ray.get_runtime_context().get_node_id()))
        if history.crashes - len(history.culprits) >= _UNEXPLAINED_CRASHES or len(history.culprits) > _CULPRITS:
            raise UserError(
                history.breakdown
                or f"Actors died {history.crashes} times on one batch, and no particular row causes it. Most often "
                "the machine is out of memory: try fewer --actors, or --precision bf16."
            )
        if self.scorer is None:
            self.scorer = UnitScorer(on_this_node(self.model, self.digests, self.coordinator), f"actor {os.getpid()}")
        if history.crashes < _CRASHES_BEFORE_ROW_BY_ROW:
            return self.scorer.score(from_bytes(unit.rows))
        return self._score_row_by_row(self.scorer, unit, history)

    def _score_row_by_row(self, scorer: UnitScorer, unit: Unit, history: History) -> Outcome:
        scorer.check_engine()
        rows, outcome = from_bytes(unit.rows), scorer.outcome()
        for row in history.culprits:
            outcome.failed[rows["key"][row].as_py()] = "it kills the actor that scores it"
        if outcome.failed and not self.skip_errors:
            return outcome
        for row in range(len(rows)):
            if row not in history.culprits:
                ray.get(self.coordinator.at_row.remote(unit.id, row))
                scorer.score(rows.slice(row, 1), outcome)
        ray.get(self.coordinator.at_row.remote(unit.id, None))
        return outcome


def score_on_ray(
    feed: ray.data.Dataset, model: Model, pool: Pool, most_actors: int, options: JobOptions
) -> Generator[Any]:
    """Each unit's id with its outcome, and the feed's other messages, in no particular order."""
    files = {name: path.resolve() for name, path in model.files.items()}
    digests = {name: file_digest(path) for name, path in files.items()}
    coordinator: Any = ray.remote(**beside_driver())(Coordinator).remote(files)
    context = feed.context  # this dataset's own copy
    context.target_max_block_size = 1  # a block for each message
    context.enable_progress_bars = context.print_on_execution_start = False
    context.execution_no_progress_timeout_s = options.gpu_wait + _LOADING_SECONDS
    actors = min(pool.actors, most_actors)
    scored = feed.map_batches(
        UnitActor,
        fn_constructor_args=(model, digests, coordinator, pool.threads, options.on_error == "skip"),
        compute=ray.data.ActorPoolStrategy(
            min_size=actors, max_size=most_actors if pool.grows else actors, max_tasks_in_flight_per_actor=2
        ),
        batch_size=1,
        batch_format="pyarrow",
        num_cpus=pool.threads,
        num_gpus=int(model.device == "cuda"),
    )
    logger = logging.getLogger("ray.data")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with ray_errors_explained():
            for batch in scored.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
                for content in map(pickle.loads, pa.table(batch)["message"].to_pylist()):
                    if isinstance(content, UserError):
                        raise content
                    yield content
    finally:
        logger.setLevel(level)
        ray.kill(coordinator)


@contextmanager
def ray_errors_explained() -> Iterator[None]:
    try:
        yield
    except ray.exceptions.RayError as error:
        raise UserError(f"Ray ended the job, for the reason below.\n{error}\n") from error


def beside_driver() -> dict[str, Any]:
    """Ray's options for a task or an actor on the driver's node."""
    return {"num_cpus": 0, "label_selector": {"ray.io/node-id": ray.get_runtime_context().get_node_id()}}
