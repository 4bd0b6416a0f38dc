"""comet-score's input: a file of sources and a file for each system, with one segment a line."""

import os
import re
from array import array
from collections.abc import Iterator
from itertools import chain

import numpy as np
import pyarrow as pa

from qe_ray.errors import UserError
from qe_ray.formatting import counted
from qe_ray.tables.columns import TEXT
from qe_ray.tables.folders import named_files, natural_order
from qe_ray.tables.locations import Location, PathLike, Paths, as_paths
from qe_ray.tables.readers.aligned import AlignedFiles
from qe_ray.tables.readers.pieces import Origin, Piece, in_runs
from qe_ray.tables.readers.reading import Reading


class PlainText:
    """The files of -s, -t and -r. A glob of several sources makes them shards, and each glob of -t one system."""

    def __init__(self, sources: Paths, translations: Paths, references: Paths | None, num_samples: int | None) -> None:
        if num_samples is not None and (not isinstance(num_samples, int) or num_samples < 1):
            raise UserError(f"--num_samples must be a whole number of at least 1, not {num_samples}.")
        self._num_samples = num_samples
        sources = name_of_sources(sources)
        self.name, self._sources = str(Location.of_input(sources)), named_files(sources)
        self._systems = _systems(as_paths(translations), self._sources)
        self._references = None
        if references is not None:
            refusal = "-r takes one file, since a model reads one reference. Score once for each, with a new -o."
            name = _only_name(references, refusal)
            self._references = _paired(str(Location.of_input(name)), named_files(name), self._sources)
        self.files = [*self._sources, *chain.from_iterable(self._systems.values()), *(self._references or ())]

    def read(self, reading: Reading) -> Iterator[Piece]:
        for system, shards in self._systems.items():
            lines_before = 0
            for index, shard in enumerate(shards):
                reference = self._references[index] if self._references else None
                aligned = AlignedFiles(self._sources[index], shard, reference, reading, self._num_samples)
                for numbers, run in in_runs(aligned.rows()):
                    segments, sources, translations, references, scores = zip(*run, strict=True) if run else [()] * 5
                    columns = {
                        "doc_id": pa.array(lines_before + np.array(segments, np.int64)),
                        "tgt_system": pa.repeat(system, len(run)),
                        "src_text": pa.array(sources, TEXT),
                        "tgt_text": pa.array(translations, TEXT),
                    }
                    if reference:
                        columns["ref_text"] = pa.array(references, TEXT)
                    if aligned.is_nbest:
                        columns["decoder_score"] = pa.array(scores, pa.float64())
                    yield Piece(pa.table(columns), list(columns), Origin(str(shard), "line", array("I", numbers)))
                lines_before += aligned.source_lines


def name_of_sources(names: Paths) -> PathLike:
    """The one file or glob that -s was given."""
    return _only_name(
        names,
        "-s takes one file. For shards, give quoted globs, such as -s 'part-*.en' -t 'part-*.de'. "
        "For separate test sets, run one command for each.",
    )


def _only_name(names: Paths, refusal: str) -> PathLike:
    if len(as_paths(names)) != 1:
        raise UserError(refusal)
    return as_paths(names)[0]


def _systems(names: list[PathLike], sources: list[Location]) -> dict[str, list[Location]]:
    """Each system's name and its files, one for each file of sources."""
    matches = [named_files(name) for name in names]
    files = list(chain.from_iterable(matches))
    if len({file.path for file in files}) < len(files):
        raise UserError("The same file of translations is given twice. Name each once.")
    if len(sources) == 1:
        return {str(file): [file] for file in files}
    if len(files) == len(names) > 1:  # the shell has expanded the glob
        files.sort(key=lambda file: natural_order(file.path))
        return {str(files[0]): _paired("-t", files, sources)}
    labels = [os.fspath(name) for name in names]
    return {label: _paired(label, shards, sources) for label, shards in zip(labels, matches, strict=True)}


def _paired(name: str, shards: list[Location], sources: list[Location]) -> list[Location]:
    """Shards belong together if their names differ in the same way, as a.en and b.en do from a.de and b.de."""
    if len(shards) != len(sources):
        raise UserError(
            f"{name} stands for {counted(len(shards), 'file')}, but -s for {len(sources):,}. "
            "Each file of sources needs one that goes with it."
        )
    if len(sources) == 1:
        return shards
    by_mark = dict(zip(_distinguishing_marks(shards), shards, strict=True))
    marks = _distinguishing_marks(sources)
    for mark, source in zip(marks, sources, strict=True):
        if mark not in by_mark:
            raise UserError(
                f"No file of {name} goes with {source}. Name the shards alike, such as part-1.en and part-1.de."
            )
    return [by_mark[mark] for mark in marks]


def _distinguishing_marks(files: list[Location]) -> list[tuple[str, ...]]:
    """Each path's words and numbers, without those that all the paths start or end with."""
    paths = [re.findall(r"\d+|[^\W\d_]+|.", file.path) for file in files]
    for end in (0, -1):
        while all(paths) and len({path[end] for path in paths}) == 1:
            for path in paths:
                del path[end]
    return list(map(tuple, paths))
