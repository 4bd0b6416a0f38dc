"""The n-best lists of Moses and Marian: `0 ||| translation ||| features ||| score`."""

import re
from collections.abc import Iterable, Iterator

from qe_ray.errors import UserError
from qe_ray.tables.locations import Location
from qe_ray.tables.readers.reading import BadLines

_START = re.compile(r"\s*([0-9]{1,12})\s*\|\|\|")

# Its own line, its source's line, its text, and the decoder's score.
Hypothesis = tuple[int, int, str, float | None]


def is_nbest_line(line: str) -> bool:
    return "|||" in line and bool(_START.match(line))


def nbest_hypotheses(file: Location, lines: Iterable[str], bad_lines: BadLines) -> Iterator[Hypothesis]:
    skipped = bad_lines.of(file)
    latest = 0
    for number, line in enumerate(lines, 1):
        if line.isspace() or number in skipped:
            continue
        if not (start := _START.match(line)):
            problem = f"{file}, line {number} does not start like the rest of this n-best list."
            bad_lines.reject(file, number, problem, "Each line needs the form `0 ||| translation ||| ...`.")
            continue
        segment = int(start[1]) + 1
        if segment < latest:
            raise UserError(
                f"{file}, line {number} goes back to source {segment - 1} after source {latest - 1}. "
                "Give each list as a file of its own, in the order of its sources."
            )
        latest = segment
        text, *details = line[start.end() :].split("|||")
        yield number, segment, text.strip(), _total_score(details)


def _total_score(details: list[str]) -> float | None:
    """Alignments may stand before the features or after the score."""
    for field in reversed(details):
        try:
            return float(field)
        except ValueError:
            continue
    return None
