"""The three kinds of MetricX, which differ in what they read. Their own files do not say which is which."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from qe_ray.errors import UserError
from qe_ray.models.files import Folder, Repository, read_config
from qe_ray.models.protocol import Rows

VERSION_FILE = "metricx.json"

_LABELS = {"src_text": "source", "tgt_text": "candidate", "ref_text": "reference"}
_NAME = re.compile(r"metricx[-_ ]?(?:(24)|23([-_ ]qe)?)", re.IGNORECASE)


@dataclass(frozen=True)
class Version:
    """The input of one kind of MetricX, as in github.com/google-research/metricx."""

    name: str
    fields: tuple[str, ...]  # in the order of the input
    accepts_reference: bool  # after those fields
    limit: int  # on the tokens, with the end mark that is then dropped

    def inputs(self, rows: Rows) -> list[str]:
        """Such as `source: Hello candidate: Hallo`."""
        return [" ".join(parts) for parts in self._parts(rows)]

    def translation_starts(self, rows: Rows) -> list[int]:
        """Where each input has the first character of its translation."""
        label, position = _labelled("tgt_text", ""), self.fields.index("tgt_text")
        return [len(" ".join([*parts[:position], label])) for parts in self._parts(rows)]

    def _parts(self, rows: Rows) -> list[Sequence[str]]:
        fields = (*self.fields, "ref_text") if self.accepts_reference and "ref_text" in rows else self.fields
        return list(zip(*([_labelled(name, text) for text in rows[name]] for name in fields), strict=True))


def _labelled(field: str, text: str) -> str:
    return f"{_LABELS[field]}: {text}"


VERSIONS = {
    "24": Version("24", ("src_text", "tgt_text"), accepts_reference=True, limit=1536),
    "23": Version("23", ("tgt_text", "ref_text"), accepts_reference=False, limit=1024),
    "23-qe": Version("23-qe", ("tgt_text", "src_text"), accepts_reference=False, limit=1024),
}


def version_file(repo: Repository) -> Path | None:
    """A folder's own metricx.json, or else the bundled one that the model's name calls for.

    It counts among the model's files, so that a copy by `qe-ray fetch` keeps its version under any name.
    """
    if not isinstance(repo, Folder):
        name = repo.id
    elif repo.has(VERSION_FILE):
        return repo.get(VERSION_FILE)
    else:  # the Hub's cache has the name two folders up
        name = repo.path.parents[1].name if repo.path.parent.name == "snapshots" else repo.path.name
    if not (match := _NAME.search(name)):
        return None
    version = match[1] or ("23-qe" if match[2] else "23")
    return Path(__file__).parent / "version_files" / f"{version}.json"


def read_version(path: Path) -> Version:
    stated = read_config(path)
    name = str(stated.get("version")) if isinstance(stated, dict) else ""
    if name not in VERSIONS:
        raise UserError(f'{path} must read {{"version": "24"}}, with one of these versions: {", ".join(VERSIONS)}.')
    return VERSIONS[name]
