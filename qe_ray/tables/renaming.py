"""From a file's own column names to ours."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from qe_ray.errors import UserError
from qe_ray.tables.columns import AUDIO_COLUMNS, LANGUAGES, OUR_COLUMNS, Wanted, fold, missing_column

SHEET = "sheet"  # --column sheet=NAME picks a sheet of a workbook
_OTHER_NAMES = {"src": "src_text", "mt": "tgt_text", "ref": "ref_text"}  # COMET's
_PAIR_NAMES = ("lp", "langpair", "lang_pair", "language_pair")

ColumnPath = tuple[str, ...]  # a file's column, then the fields inside it


@dataclass(frozen=True)
class Renaming:
    """What becomes of the columns of one file."""

    paths: dict[str, ColumnPath]  # by our name, for all of its columns
    needed: list[str]  # those of `paths` that the command needs
    twins: dict[str, str]  # a second spelling, such as src beside src_text -> the first
    pair_column: str | None  # the one that holds both languages, if they are needed

    @property
    def file_columns(self) -> list[str]:
        """The file's own names for the needed columns."""
        return list(dict.fromkeys(self.paths[name][0] for name in self.needed))


class Renamer:
    """Knows which columns a command wants, and what the user has named with --column."""

    def __init__(self, wanted: Wanted, mapping: Mapping[str, str]) -> None:
        for ours in mapping:
            if ours not in (*OUR_COLUMNS, *AUDIO_COLUMNS, SHEET):
                raise UserError(
                    f"--column takes qe-ray's name first and yours second, but {ours} is not one of qe-ray's names: "
                    f"{', '.join(OUR_COLUMNS)}."
                )
        self.wanted = wanted
        self.mapping = {ours: str(theirs) for ours, theirs in mapping.items() if ours != SHEET}
        self._spellings = {fold(name): name for name in (*wanted.names, *OUR_COLUMNS)}
        self._renamed = {fold(theirs): ours for ours, theirs in self.mapping.items()}
        self._latest: tuple[list[str], Renaming] | None = None

    def meaning(self, name: str) -> str | None:
        """Our name for a column, if it is one that the command or qe-ray knows."""
        folded = fold(name)
        return self._renamed.get(folded) or self._spellings.get(folded) or _OTHER_NAMES.get(folded)

    @property
    def positions(self) -> list[int]:
        """The numbers given to --column, if it was given nothing but numbers from 1."""
        if all(theirs.isdecimal() and int(theirs) > 0 for theirs in self.mapping.values()):
            return [int(theirs) for theirs in self.mapping.values()]
        return []

    def renaming(self, file: str, names: Sequence[str]) -> Renaming:
        if self._latest is None or self._latest[0] != names:
            self._latest = list(names), self._work_out(file, names)
        return self._latest[1]

    def _work_out(self, file: str, names: Sequence[str]) -> Renaming:
        mapped = {ours: _find(file, theirs, names) for ours, theirs in self.mapping.items()}
        renamed = {path[0]: ours for ours, path in mapped.items() if len(path) == 1}
        present = {fold(name) for name in names} | mapped.keys()
        paths: dict[str, ColumnPath] = {}
        twins: dict[str, str] = {}
        for name in names:
            ours = self._spellings.get(fold(name), name.strip())
            meaning = _OTHER_NAMES.get(fold(name))
            if name in renamed:
                ours = renamed[name]
            elif ours in mapped:
                ours = f"{ours}_original"
            elif meaning and meaning not in present:
                ours = meaning
            elif meaning and meaning not in mapped:
                twins[ours] = meaning
            free_name = ours
            while free_name in paths:
                free_name += "_"
            if free_name != ours and fold(ours) in self._spellings:
                twins[free_name] = ours
            paths[free_name] = (name,)
        paths |= mapped
        twins = {twin: first for twin, first in twins.items() if first in paths}
        pair_column = None
        if any(map(self.wanted.includes, LANGUAGES)):
            pair_column = next((name for name in paths if fold(name) in _PAIR_NAMES), None)
        needed = [
            name
            for name in paths
            if name == pair_column or self.wanted.includes(name) or self.wanted.includes(twins.get(name, name))
        ]
        return Renaming(paths, needed, twins, pair_column)


def name_by_position(position: int) -> str:
    """For a column that has no name of its own. Positions count from 1."""
    return f"column_{position}"


def _find(file: str, theirs: str, names: Sequence[str]) -> ColumnPath:
    readings = [[theirs], theirs.split(".")]
    if theirs.isdecimal():
        readings.append([name_by_position(int(theirs))])
    for column, *fields in readings:
        if column in names:
            return (column, *fields)
        for name in names:
            if fold(name) == fold(column):
                return (name, *fields)
    raise missing_column(file, theirs, names, "Correct the --column option.")
