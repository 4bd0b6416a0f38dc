"""A page as a list of sections, each with tables, charts or segments."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import qe_ray
from qe_ray.console import say
from qe_ray.formatting import is_numeric
from qe_ray.tables.locations import Location
from qe_ray.tables.outputs import write_text

_SHOWN_CHARACTERS = 1500


@dataclass
class Section:
    title: str
    about: str
    header: Sequence[str] = ()
    rows: Sequence[Sequence[Any]] = ()  # a cell is a string, or the result of `marked`
    charts: list[str] = field(default_factory=list)

    @property
    def numeric(self) -> list[bool]:
        return [
            all(isinstance(cell, str) and is_numeric(cell) for cell in column)
            for column in zip(*self.rows, strict=True)
        ]


def marked(text: str | None, spans: Any = None) -> list[tuple[str, str | None]]:
    """A text as pieces, each with the severity of its error span if it is in one."""
    text, at = text or "", 0
    shown = text[:_SHOWN_CHARACTERS] + "…" * (len(text) > _SHOWN_CHARACTERS)
    pieces: list[tuple[str, str | None]] = []
    for span in spans if isinstance(spans, list) else ():
        start, end = max(at, span["start"]), max(at, span["end"])
        pieces += [(shown[at:start], None), (shown[start:end], span["severity"])]
        at = end
    return [*pieces, (shown[at:], None)]


def write_page(target: Location, title: str, facts: Iterable[str], sections: Iterable[Section | None]) -> None:
    from jinja2 import Environment, PackageLoader

    template = Environment(loader=PackageLoader("qe_ray", "report"), autoescape=True).get_template("page.html")
    present = [section for section in sections if section]
    write_text(target, template.render(title=title, facts=facts, sections=present, version=qe_ray.__version__))
    say(f"Wrote {target}")
