"""What a worker does with a bundle of files: feeds their pairs to the actors, and later writes their scores."""

import io
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from qe_ray.errors import UserError
from qe_ray.models.protocol import Model
from qe_ray.scoring.assemble import FlagCounts, assemble
from qe_ray.scoring.parts import Parts
from qe_ray.scoring.per_file.files import CorpusFile
from qe_ray.scoring.placement import Pool, unit_bytes
from qe_ray.scoring.plan import Plan
from qe_ray.scoring.pool import Unit
from qe_ray.scoring.results import Results
from qe_ray.scoring.summary import unscorable
from qe_ray.scoring.task import Task
from qe_ray.tables.locations import Location
from qe_ray.tables.outputs import remove_unfinished
from qe_ray.tables.parquet import opened
from qe_ray.tables.spool import Spool, to_bytes

_ORIGIN = b"qe_ray_input"  # in an output's metadata: the file that it was made from
_HELD_BYTES = 32 << 20  # a larger file is read again for each pass, rather than held in memory


@dataclass(frozen=True)
class Fed:
    """The message that follows a bundle's last unit."""

    bundle: int
    units: int
    language_codes: set[str]


@dataclass(frozen=True)
class Written:
    """What a bundle's files hold."""

    rows: int
    skipped_lines: int
    flags: FlagCounts


@dataclass(frozen=True)
class Bundle:
    """One or more files that share their units and their finished parts."""

    number: int
    files: Sequence[CorpusFile]
    parts: Location
    ledger: Location  # the driver wrote it, so a worker that sees it shares the folder
    models: Mapping[str, Model]
    keep: Sequence[str] | None

    def messages(self, metric: str, pool: Pool, run: str, job_bytes: float) -> Iterator[Unit | Fed]:
        """The bundle's units, and then `Fed`.

        This run's own parts are ignored: Ray repeats the call after a node is lost, and needs the same messages then.
        """
        self._check_outputs()
        model, plan = self.models[metric], self._plan()
        pending, parts = Results(plan, model, self.parts, run).pending, Parts(self.parts, model, run)
        count = 0
        for count, rows in enumerate(plan.units(model, pending, unit_bytes(model, pool, job_bytes)), 1):
            yield Unit((self.number, count), to_bytes(rows), parts)
        yield Fed(self.number, count, {code for task in plan.tasks for code in task.language_codes})

    def write(self, failures: int) -> Written:
        """Writes each file's scores. `failures` is the number of pairs that could not be scored."""
        plan = self._plan()
        results = {metric: Results(plan, model, self.parts) for metric, model in self.models.items()}
        if sum(each.pending_count for each in results.values()) > failures:
            raise UserError(
                f"{self.files[0].input.name} or a file after it changed during the job. Run the command again."
            )
        flags: FlagCounts = Counter()
        for task, file in zip(plan.tasks, self.files, strict=True):
            (origin,) = file.input.files
            address = origin.path if origin.is_local else origin.label
            flags += assemble(plan, task, results, {_ORIGIN: address.encode()})
            file.mark_finished()
        for each in results.values():
            remove_unfinished(each.parts.folder)
        return Written(plan.rows, sum(file.input.skipped_lines for file in self.files), flags)

    def refusal(self, metric: str, failed: Mapping[bytes, str]) -> UserError:
        plan = self._plan()
        return unscorable(failed, lambda key: plan.where(self.models[metric], key))

    def _plan(self) -> Plan:
        self.ledger.fs.invalidate_cache()
        if not self.ledger.exists():
            raise UserError(
                f"A worker cannot see {self.ledger}. With --per-file the workers read and write the files, so the "
                "corpus and -o must lie on a disk that all nodes share, or in an object store."
            )
        tasks = []
        for file in self.files:
            spool = Spool(io.BytesIO(), Path()) if file.size <= _HELD_BYTES else None
            tasks.append(Task(file.input, file.output, self.models, spool, self.keep))
        return Plan(tasks, self.models.values())

    def _check_outputs(self) -> None:
        """Refuses to replace a file of the user's, or the scores of another input that still exists."""
        for file in self.files:
            file.output.fs.invalidate_cache()
            if not file.output.exists():
                continue
            file.output.refuse_foreign()
            with opened(file.output) as parquet:
                origin = parquet.schema_arrow.metadata.get(_ORIGIN, b"").decode()
            if origin and not (earlier := Location.of(origin)).same_file(file.input.files[0]) and earlier.exists():
                raise UserError(
                    f"{file.output} holds the scores of {origin}, and those of {file.input.name} would replace them. "
                    "Choose another -o, or delete that file."
                )
