"""A page as a list of sections, each with tables, charts or segments."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

import qe_ray
from qe_ray.console import say
from qe_ray.formatting import counted, is_numeric
from qe_ray.report.markup import MarkedText
from qe_ray.tables.loaded import LoadedTable
from qe_ray.tables.locations import Location
from qe_ray.tables.outputs import write_text


@dataclass(frozen=True)
class Verdict:
    """A number in a cell whose colour says whether it is a significant gain or loss."""

    text: str
    tone: Literal["better", "worse", "unsure"]
    details: str  # shown on hovering


Cell = str | Verdict | MarkedText


@dataclass
class Section:
    """A heading and its explanation, then notes, a table and charts, any of which may be missing."""

    title: str
    about: str
    header: Sequence[str] = ()
    rows: Sequence[Sequence[Cell]] = ()
    charts: Sequence[str] = ()
    notes: Sequence[str] = ()

    @property
    def numeric(self) -> list[bool]:
        """For each column, whether it holds only numbers."""
        return [all(map(_is_number, column)) for column in zip(*self.rows, strict=True)]


def _is_number(cell: Cell) -> bool:
    return isinstance(cell, Verdict) or (isinstance(cell, str) and is_numeric(cell))


def facts(loaded: LoadedTable) -> list[str]:
    """The lines under a page's title: what was read, and what made its scores."""
    pairs = [pair for pair, _ in loaded.pairs.masks() if pair != "all"]
    lines = [f"{loaded.input.name}: {counted(len(loaded), 'row')}" + (f" in {', '.join(pairs)}." if pairs else ".")]
    lines += [f"{metric.name}: {metric.signature}" for metric in loaded.metrics if metric.signature]
    if unsigned := [metric.name for metric in loaded.metrics if not metric.signature]:
        lines.append(f"The table does not record which model gave the scores of {', '.join(unsigned)}.")
    return lines


def write_page(target: Location, title: str, subtitles: Iterable[str], sections: Iterable[Section | None]) -> None:
    from jinja2 import Environment, PackageLoader

    template = Environment(loader=PackageLoader("qe_ray", "report"), autoescape=True).get_template("page.html")
    present = [section for section in sections if section]
    write_text(target, template.render(title=title, facts=subtitles, sections=present, version=qe_ray.__version__))
    say(f"Wrote {target}")
