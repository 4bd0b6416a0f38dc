"""The files of a corpus: where each one's scores go, and whether they are already there."""

import posixpath
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from qe_ray.errors import UserError
from qe_ray.models.protocol import fingerprint
from qe_ray.tables.inputs import Input
from qe_ray.tables.locations import Location
from qe_ray.tables.output_folder import OutputFolder
from qe_ray.tables.outputs import TrackedFile, names_in, refuse_overwriting, write_in_place

SCORES, _FINISHED = "scores", ".qe-ray-finished"
_BUNDLE_BYTES, _BUNDLE_FILES = 16 << 20, 128
_VERSION_KEYS = ("mtime", "created", "ETag", "etag", "blob_id")  # as filesystems name them


@dataclass(frozen=True)
class CorpusFile:
    """One input file. It is finished if a marker exists whose name is the hash of all that decides its output."""

    input: Input
    size: int
    output: TrackedFile
    markers: Location  # their folder
    recipe: str | None  # a hash of the input's version and the job's settings; None if there is no version to be had

    def marker(self) -> str:
        """It covers the output's version too, so that a replaced or damaged output is not taken for finished."""
        return fingerprint(self.recipe or "", _version(self.output)[1] or "")

    def mark_finished(self) -> None:
        self.output.fs.invalidate_cache()
        write_in_place(self.markers / self.marker())


def corpus_files(corpus: Input, folder: OutputFolder, settings: str, from_common_folder: bool) -> list[CorpusFile]:
    """An output keeps its input's path below the folder or glob that was given, or below their common folder."""
    singles = list(corpus.each_file())
    if any(len(single.files) != 1 or single.files[0].is_pipe for _, single in singles):
        raise UserError(f"--per-file takes files that each hold a whole table. Leave it out to score {corpus.name}.")
    common = posixpath.commonpath([posixpath.dirname(file.path) for file in corpus.files]) if from_common_folder else ""
    inputs = {file.real_path for file in corpus.files}
    files: dict[str, CorpusFile] = {}
    for name, single in singles:
        (file,) = single.files
        name = file.path.removeprefix(common).lstrip("/") if from_common_folder else name
        output = folder.file(f"{SCORES}/{name.removesuffix(file.ending)}.parquet")
        if output.path in files:
            raise UserError(
                f"{files[output.path].input.name} and {file} would both be written to {output}. Rename one."
            )
        if output.real_path in inputs:  # comparing each output with every input would take too long
            refuse_overwriting(output, corpus.files)
        size, version = _version(file)
        recipe = version and fingerprint(name, version, settings)
        files[output.path] = CorpusFile(single, size, output, folder.location / _FINISHED, recipe)
    return list(files.values())


def finished_outputs(files: Sequence[CorpusFile], folder: Location) -> tuple[set[str], int]:
    """The paths of the outputs that are finished, and the number of other tables that lie beside them."""
    scores = folder / SCORES
    with scores.reading():
        present = {path for path in scores.patiently(scores.fs.find, scores.path) if path.endswith(".parquet")}
    markers = set(names_in(folder / _FINISHED))
    written = [file for file in files if file.output.path in present]
    finished = {file.output.path for file in written if file.recipe and file.marker() in markers}
    return finished, len(present) - len(written)


def in_bundles(files: Sequence[CorpusFile]) -> Iterator[list[CorpusFile]]:
    """Small files go together, so that each task and each unit is worth its start."""
    bundle: list[CorpusFile] = []
    for file in files:
        if bundle and (len(bundle) == _BUNDLE_FILES or sum(each.size for each in bundle) + file.size > _BUNDLE_BYTES):
            yield bundle
            bundle = []
        bundle.append(file)
    yield bundle


def _version(file: Location) -> tuple[int, str | None]:
    with file.reading():
        info = file.patiently(file.fs.info, file.real_path)
    marks = [info[key] for key in _VERSION_KEYS if info.get(key)]
    return info["size"] or 0, repr([info["size"], *marks]) if marks else None
