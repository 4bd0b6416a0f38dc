"""A job's output folder: its finished parts and its scratch space."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from qe_ray.models.files import cache_folder
from qe_ray.models.protocol import Model, fingerprint
from qe_ray.tables.outputs import OutputFolder, names_in, remove_unfinished, writing
from qe_ray.tables.spool import Spool


class JobFolder:
    """An output folder while this job holds it."""

    def __init__(self, output: OutputFolder, scratch: Path, stack: ExitStack) -> None:
        self.parts, self.ray_log = output.location / "parts", scratch.with_name(".qe-ray-ray.log")
        self.scratch, self._stack = scratch, stack

    def spool(self) -> Spool:
        with writing(self.scratch):
            return Spool(self._stack.enter_context(tempfile.NamedTemporaryFile(dir=self.scratch)), self.scratch)


@contextmanager
def unnamed_output(models: Collection[Model], name: str) -> Iterator[str]:
    """A folder for a job on the input `name` that was given no output. It is removed afterwards.

    A server's answers cost money, so with such a model the folder outlives a failure, for the same call to take up.
    """
    if not any(model.concurrency for model in models):
        with tempfile.TemporaryDirectory() as folder:
            yield folder
        return
    kept = cache_folder() / "unfinished" / fingerprint(name, *(model.signature.key for model in models))
    with writing(kept):
        kept.mkdir(0o700, parents=True, exist_ok=True)
    yield str(kept)
    shutil.rmtree(kept, ignore_errors=True)


@contextmanager
def job_folder(output: OutputFolder) -> Iterator[JobFolder]:
    """The scratch space lies in a local output, since the system's temporary folder is often small or in memory."""
    with output.held(), ExitStack() as stack:
        location = output.location
        parent = location.path if location.is_local else stack.enter_context(tempfile.TemporaryDirectory())
        scratch = Path(parent).resolve() / ".qe-ray-work"
        shutil.rmtree(scratch, ignore_errors=True)  # a killed job's
        with writing(scratch):
            scratch.mkdir()
        stack.callback(shutil.rmtree, scratch, ignore_errors=True)
        folder = JobFolder(output, scratch, stack)
        for name in names_in(folder.parts):
            remove_unfinished(folder.parts / name)
        yield folder
