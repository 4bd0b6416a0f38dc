"""A job's output folder: its finished parts and its scratch space."""

import shutil
import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from qe_ray.cache import cache_folder
from qe_ray.errors import UserError
from qe_ray.models.protocol import Model, fingerprint
from qe_ray.tables.inputs import Input
from qe_ray.tables.locations import Location, PathLike
from qe_ray.tables.output_folder import OutputFolder
from qe_ray.tables.outputs import names_in, output_location, remove_unfinished, writing
from qe_ray.tables.spool import Spool, spool_beside


class JobFolder(OutputFolder):
    """An output folder that also keeps finished parts, and has scratch space while it is held."""

    scratch: Path

    def __init__(self, location: Location, command: str, inputs: Sequence[Location], is_temporary: bool = False):
        super().__init__(location, command, inputs)
        self.parts = location / "parts"
        self.has_finished_work = False  # the job sets it
        self._is_temporary, self._cleanup = is_temporary, ExitStack()

    @property
    def ray_log(self) -> Path:
        return self.scratch.with_name(".qe-ray-ray.log")

    def spool(self) -> Spool:
        return self._cleanup.enter_context(spool_beside(Location.of(self.scratch)))

    @contextmanager
    def held(self) -> Iterator[None]:
        with super().held(), self._cleanup:
            self._make_scratch()
            for name in names_in(self.parts):
                remove_unfinished(self.parts / name)
            try:
                yield
            except UserError as error:
                if self.has_finished_work and not self._is_temporary:
                    error.args = (f"{error} Finished work is kept in {self.parts}, and will be reused.",)
                raise

    def _make_scratch(self) -> None:
        """It lies in a local output, since the system's temporary folder is often small or in memory."""
        if self.location.is_local:
            parent = self.location.path
        else:
            parent = self._cleanup.enter_context(tempfile.TemporaryDirectory())
        self.scratch = Path(parent).resolve() / ".qe-ray-work"
        shutil.rmtree(self.scratch, ignore_errors=True)  # a killed job's
        with writing(self.scratch):
            self.scratch.mkdir()
        self._cleanup.callback(shutil.rmtree, self.scratch, ignore_errors=True)


@contextmanager
def held_folder(
    output: PathLike | None, command: str, table_input: Input, models: Collection[Model]
) -> Iterator[JobFolder]:
    """The folder `output`, or without one, a folder that is removed afterwards.

    A server's answers cost money, so with such a model that folder outlives a failure, for the same call to take up.
    """
    is_temporary = output is None and not any(model.concurrency for model in models)
    with ExitStack() as stack:
        if is_temporary:
            output = stack.enter_context(tempfile.TemporaryDirectory())
        elif output is None:
            output = stack.enter_context(_kept_until_success(table_input.name, models))
        assert output is not None
        folder = JobFolder(output_location(output), command, table_input.files, is_temporary)
        with folder.held():
            yield folder


@contextmanager
def _kept_until_success(input_name: str, models: Collection[Model]) -> Iterator[Path]:
    folder = cache_folder() / "unfinished" / fingerprint(input_name, *(model.signature.key for model in models))
    with writing(folder):
        folder.mkdir(0o700, parents=True, exist_ok=True)
    yield folder
    shutil.rmtree(folder, ignore_errors=True)
