"""The files of `run`: which it writes, which it may replace, and when the old ones go."""

from collections.abc import Mapping

from qe_ray.calibration.calibration import Calibration
from qe_ray.scoring.folder import JobFolder
from qe_ray.submission import file_names, planned_runs
from qe_ray.tables.inputs import Input
from qe_ray.tables.loaded import LoadedTable
from qe_ray.tables.locations import Location, PathLike
from qe_ray.tables.output_folder import OutputFolder
from qe_ray.tables.outputs import output_location


class RunFolder(JobFolder):
    """Knows where each result goes. Creating it refuses a folder where one would replace a file of the user's."""

    def __init__(self, output: PathLike, inputs: Mapping[str, Input], given: Calibration | None) -> None:
        given_files = given.files if given else []
        input_files = [file for table_input in inputs.values() for file in table_input.files]
        super().__init__(output_location(output), "run", input_files + given_files)
        self._given = given
        self.submission = OutputFolder(self.location / "submission", "submit", self.inputs)
        self.report, self.record = self.file("report.html"), self.file("run.json")
        self.evaluation, self._calibration = self.file("evaluation.json"), self.file("calibration.json")
        self._results = [*map(self.scores, inputs), self.report, self.record]
        if "dev" in inputs:
            self._results.append(self.evaluation)
        if not any(map(self._calibration.same_file, given_files)):
            self._results.append(self._calibration)
        self.check(file.name for file in self._results)

    def scores(self, split: str) -> Location:
        return self.file(f"{split}.parquet")

    def check_submission(self, primary: str, test: LoadedTable | None) -> None:
        run_names = planned_runs(primary, self._given)
        if test is not None:
            self.submission.check(file_names(run_names, test.pairs))

    def remove_earlier_results(self) -> None:
        """So that a run that fails leaves no old submission to be sent by mistake."""
        if self.submission.ledger.exists():
            self.submission.begin([])
        self.begin([file.name for file in self._results])

    def save_calibration(self, calibration: Calibration) -> None:
        if self._calibration in self._results:
            calibration.save(self._calibration)
