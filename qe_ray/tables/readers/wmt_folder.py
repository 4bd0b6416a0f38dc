"""A WMT test set in the layout of mt-metrics-eval, with all its language pairs.

sources/PAIR.txt                    references/PAIR.NAME.txt
system-outputs/PAIR/SYSTEM.txt      human-scores/PAIR.NAME.seg.score
documents/PAIR.docs
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np
import pyarrow as pa

from qe_ray.errors import UserError
from qe_ray.formatting import counted
from qe_ray.tables.columns import TEXT, fold, missing_column
from qe_ray.tables.folders import files_in
from qe_ray.tables.locations import Location
from qe_ray.tables.pair_column import split_pair
from qe_ray.tables.readers.aligned import in_step
from qe_ray.tables.readers.choices import offered_columns
from qe_ray.tables.readers.pieces import Origin, Piece, Row, in_runs
from qe_ray.tables.readers.reading import Reading
from qe_ray.tables.readers.system_scores import read_system_scores


@dataclass(frozen=True)
class _Pair:
    """The files of one language pair. Each dictionary goes by the name that the files have in the layout."""

    name: str
    source: Location
    systems: dict[str, Location]
    references: dict[str, Location]
    human_scores: dict[str, Location]
    documents: Location | None

    @property
    def files(self) -> list[Location]:
        files = [self.source, *self.systems.values(), *self.references.values(), *self.human_scores.values()]
        return [*files, self.documents] if self.documents else files


class WmtFolder:
    """Gives a row for each system and segment. As for plain text, the line number is the doc_id."""

    def __init__(self, folder: Location) -> None:
        self._folder = folder
        references, scores, documents = (
            files_in(folder / name) for name in ("references", "human-scores", "documents")
        )
        self._pairs = [
            _Pair(
                pair,
                source,
                _by_name(files_in(folder / "system-outputs" / pair), "", ".txt"),
                _by_name(references, f"{pair}.", ".txt"),
                _by_name(scores, f"{pair}.", ".seg.score"),
                _by_name(documents, "", ".docs").get(pair),
            )
            for pair, source in _by_name(files_in(folder / "sources"), "", ".txt").items()
        ]
        self.files = [file for pair in self._pairs for file in pair.files]

    @classmethod
    def at(cls, folder: Location) -> WmtFolder | None:
        """None unless the folder has this layout."""
        if folder.is_folder() and (folder / "system-outputs").is_folder() and (folder / "sources").is_folder():
            return cls(folder)
        return None

    def read(self, reading: Reading) -> Iterator[Piece]:
        offers = {
            "ref_text": [list(pair.references) for pair in self._pairs],
            "score": [list(pair.human_scores) for pair in self._pairs],
        }
        choices = {}
        for ours, by_pair in offers.items():
            names = list(dict.fromkeys(chain.from_iterable(by_pair)))
            if (chosen := reading.renamer.mapping.get(ours)) and fold(chosen) not in map(fold, names):
                raise missing_column(str(self._folder), chosen, names, "Correct the --column option.")
            if any(len(offered) > 1 for offered in by_pair):
                choices[ours] = names
        for pair in self._pairs:
            if pair.systems:
                yield from self._read_pair(pair, choices, reading)
            else:
                reading.notes.append(f"{self._folder} has no system outputs for {pair.name}")

    def _read_pair(self, pair: _Pair, choices: dict[str, list[str]], reading: Reading) -> Iterator[Piece]:
        if not (languages := split_pair(pair.name)):
            raise UserError(f"{pair.source} is not named after a language pair. Name it like en-de.txt.")
        renamer, where = reading.renamer, f"{pair.name} in {self._folder}"
        references = offered_columns("ref_text", pair.references, renamer, where, "ref_text" in choices)
        kinds = offered_columns("score", pair.human_scores, renamer, where, "score" in choices)
        if not kinds and "score" not in choices and any(other.human_scores for other in self._pairs):
            kinds = {"score": None}  # a pair that nobody rated, beside others
        ratings = {
            column: read_system_scores(pair.human_scores[kind], reading.options.encoding) if kind else {}
            for column, kind in kinds.items()
        }
        for column, kind in kinds.items():
            if kind and (unknown := ratings[column].keys() - pair.systems.keys()):
                reading.notes.append(
                    f"{pair.human_scores[kind]} also rates systems that have no file of translations: "
                    f"{', '.join(sorted(unknown))}"
                )
        for system, output in pair.systems.items():
            files = {"src_text": pair.source, "tgt_text": output}
            files |= {column: pair.references[name] for column, name in references.items() if name}
            if pair.documents:
                files["document"] = pair.documents
            lines = 0
            for numbers, run in in_runs(_lines(list(files.values()), reading)):
                constants = {"src_lang": languages[0], "tgt_lang": languages[1], "tgt_system": system}
                columns = {name: pa.repeat(value, len(run)) for name, value in constants.items()}
                columns["doc_id"] = pa.array(numbers, pa.int64())
                columns |= {name: pa.array([row[index] for row in run], TEXT) for index, name in enumerate(files)}
                columns |= {column: pa.nulls(len(run), TEXT) for column, name in references.items() if not name}
                if pair.documents:
                    columns |= _domains_and_documents(columns.pop("document").to_pylist())
                for column, by_system in ratings.items():
                    columns[column] = _scores_at(by_system.get(system), numbers)
                lines = max(numbers, default=lines)
                yield Piece(pa.table(columns), list(columns), Origin(str(output), "line", numbers), choices=choices)
            lines = max(lines, *(max(reading.bad_lines.of(file), default=0) for file in files.values()))
            for column, kind in kinds.items():
                if kind and len(scores := ratings[column].get(system, range(lines))) != lines:
                    raise UserError(
                        f"{pair.human_scores[kind]} has {counted(len(scores), 'score')} for {system}, but {output} "
                        f"has {counted(lines, 'line')}. It needs one for each segment, with None for an unrated one."
                    )


def _by_name(files: list[Location], prefix: str, suffix: str) -> dict[str, Location]:
    return {
        name.removeprefix(prefix).removesuffix(suffix): file
        for file in files
        if (name := file.name.removesuffix(file.compression or "")).startswith(prefix) and name.endswith(suffix)
    }


def _lines(files: list[Location], reading: Reading) -> Iterator[Row[tuple[str, ...]]]:
    skipped = [reading.bad_lines.of(file) for file in files]
    for number, texts in enumerate(in_step(files, reading), 1):
        if not (reading.bad_lines.skip and any(number in numbers for numbers in skipped)):
            yield number, texts, sum(map(len, texts))


def _domains_and_documents(lines: list[str]) -> dict[str, pa.Array]:
    fields = [line.split(maxsplit=1) or [""] for line in lines]
    return {
        "domain": pa.array([line[0] for line in fields], TEXT),
        "document": pa.array([line[-1] for line in fields], TEXT),
    }


def _scores_at(scores: np.ndarray | None, lines: list[int]) -> pa.Array:
    if scores is None or max(lines, default=0) > len(scores):  # too few are refused once the lines are counted
        return pa.nulls(len(lines), pa.float64())
    return pa.array(scores[np.array(lines, int) - 1], from_pandas=True)
