"""The files of `run`: which it writes, which it may replace, and when the old ones go."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from qe_ray.calibration.calibration import Calibration
from qe_ray.scoring.folder import JobFolder, job_folder
from qe_ray.submission import file_names, planned_runs
from qe_ray.tables.inputs import Input
from qe_ray.tables.loaded import LoadedTable
from qe_ray.tables.locations import Location, PathLike
from qe_ray.tables.outputs import OutputFolder, output_location


class RunFolder:
    """Knows where each result goes. Creating it refuses a folder where one would replace a file of the user's."""

    work: JobFolder  # while `run_folder` holds it

    def __init__(self, location: Location, inputs: Mapping[str, Input], given: Calibration | None) -> None:
        self.location, self._given = location, given
        self.submission, self.evaluation = location / "submission", location / "evaluation.json"
        self.report, self.record = location / "report.html", location / "run.json"
        self._calibration = location / "calibration.json"
        read = [file for table_input in inputs.values() for file in table_input.files] + (given.files if given else [])
        self.results, self._submitted = (
            OutputFolder(location, "run", read),
            OutputFolder(self.submission, "submit", read),
        )
        self._written = [*(Location.of(self.scores(split)) for split in inputs), self.report, self.record]
        if "dev" in inputs:
            self._written.append(self.evaluation)
        if not any(map(self._calibration.same_file, given.files if given else ())):
            self._written.append(self._calibration)
        self.results.check(file.name for file in self._written)

    def scores(self, split: str) -> str:
        return (self.location / f"{split}.parquet").label

    def check_submission(self, primary: str, test: LoadedTable | None) -> None:
        run_names = planned_runs(primary, self._given)
        if test is not None:
            self._submitted.check(file_names(run_names, test.pairs))

    def remove_earlier_results(self) -> None:
        """So that a run that fails leaves no old submission to be sent by mistake."""
        self._submitted.begin([])
        self.results.begin([file.name for file in self._written])

    def save_calibration(self, calibration: Calibration) -> None:
        if self._calibration in self._written:
            calibration.save(self._calibration)


@contextmanager
def run_folder(output: PathLike, inputs: Mapping[str, Input], given: Calibration | None) -> Iterator[RunFolder]:
    folder = RunFolder(output_location(output), inputs, given)
    with job_folder(folder.results) as work:
        folder.work = work
        yield folder
