"""The Ray Data pipeline: one task feeds units from the driver's disk to a pool of actors.

A unit travels as one row of bytes, so that Ray neither splits nor merges units, and workers need
no shared disk and no credentials.
"""

from __future__ import annotations

import logging
import os
import pickle
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import pyarrow as pa
import ray
import ray.data

from qe_ray.errors import UserError
from qe_ray.models.recipe import Recipe
from qe_ray.options import ScoreOptions
from qe_ray.scoring.coordinator import Coordinator, History, on_this_node
from qe_ray.scoring.placement import Pool
from qe_ray.scoring.units import Outcome, UnitScorer
from qe_ray.tables.spool import Spool, from_bytes

_CRASHES_BEFORE_ROW_BY_ROW = 2
_UNEXPLAINED_CRASHES, _CULPRITS = 4, 8  # in one unit, before the job gives up
_LOADING_SECONDS = 1800


class UnitActor:
    def __init__(self, recipe: Recipe, coordinator: Any, skip_errors: bool) -> None:
        self.recipe, self.coordinator, self.skip_errors = recipe, coordinator, skip_errors
        self.scorer: UnitScorer | None = None  # loaded within a unit, where a crash is counted

    def __call__(self, batch: pa.Table) -> pa.Table:
        result: Outcome | UserError
        try:
            result = self._score(batch["number"][0].as_py(), from_bytes(batch["unit"][0].as_py()))
        except UserError as error:
            result = error
        return pa.table({"result": [pickle.dumps(result)]})

    def _score(self, number: int, unit: pa.Table) -> Outcome:
        history = ray.get(self.coordinator.begin.remote(number, ray.get_runtime_context().get_node_id()))
        if history.crashes - len(history.culprits) >= _UNEXPLAINED_CRASHES or len(history.culprits) > _CULPRITS:
            raise UserError(
                f"Actors died {history.crashes} times on one batch, and no few rows are to blame; most often "
                "the machine is out of memory. Try fewer --actors, or --precision bf16. Finished work is kept."
            )
        if self.scorer is None:
            recipe = replace(self.recipe, checkpoint=on_this_node(self.recipe.checkpoint, self.coordinator))
            self.scorer = UnitScorer(recipe, f"actor {os.getpid()}")
        if history.crashes < _CRASHES_BEFORE_ROW_BY_ROW:
            return self.scorer.score(unit)
        return self._score_row_by_row(self.scorer, number, unit, history)

    def _score_row_by_row(self, scorer: UnitScorer, number: int, unit: pa.Table, history: History) -> Outcome:
        outcome = scorer.outcome()
        for row in history.culprits:
            outcome.failed[unit["key"][row].as_py()] = "it kills the actor that scores it"
        if outcome.failed and not self.skip_errors:
            return outcome
        for row in range(len(unit)):
            if row not in history.culprits:
                ray.get(self.coordinator.at_row.remote(number, row))
                scorer.score(unit.slice(row, 1), outcome)
        ray.get(self.coordinator.at_row.remote(number, None))
        return outcome


def score_on_ray(units: Spool, recipe: Recipe, pool: Pool, options: ScoreOptions) -> Iterator[Outcome]:
    """In no particular order."""
    here: dict[str, Any] = {
        "num_cpus": 0,
        "label_selector": {"ray.io/node-id": ray.get_runtime_context().get_node_id()},
    }
    files = {name: path.resolve() for name, path in recipe.checkpoint.files.items()}
    coordinator: Any = ray.remote(**here)(Coordinator).remote(files)

    def feed(_: Any) -> Iterator[pa.Table]:
        for number, blob in enumerate(units.blobs()):
            yield pa.table({"number": [number], "unit": [blob]})

    dataset = ray.data.from_items([0], override_num_blocks=1)
    context = dataset.context  # this dataset's own copy
    context.target_max_block_size = 1  # a block for each unit
    context.enable_progress_bars = context.print_on_execution_start = False
    context.execution_no_progress_timeout_s = options.gpu_wait + _LOADING_SECONDS
    actors = min(pool.actors, len(units))
    strategy = ray.data.ActorPoolStrategy(
        min_size=actors, max_size=len(units) if pool.grows else actors, max_tasks_in_flight_per_actor=2
    )
    scored = dataset.map_batches(feed, batch_size=None, **here).map_batches(  # type: ignore[arg-type]
        UnitActor,
        fn_constructor_args=(recipe, coordinator, options.on_error == "skip"),
        compute=strategy,
        batch_size=1,
        batch_format="pyarrow",
        num_cpus=pool.threads,
        num_gpus=int(recipe.device == "cuda"),
    )
    logger = logging.getLogger("ray.data")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        for batch in scored.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
            for result in map(pickle.loads, pa.table(batch)["result"].to_pylist()):
                if isinstance(result, UserError):
                    raise result
                yield result
    except ray.exceptions.RayError as error:
        raise UserError(f"Ray ended the job. Finished work is kept: run the command again.\n{error}") from error
    finally:
        logger.setLevel(level)
        ray.kill(coordinator)
