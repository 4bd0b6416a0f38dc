"""Google's MQM ratings, which have a line for each error, as one row for each segment of each system."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any

import pyarrow as pa

from qe_ray.errors import UserError
from qe_ray.tables.columns import TEXT, fold
from qe_ray.tables.locations import Location
from qe_ray.tables.readers.pieces import Origin, Piece, Row, in_runs
from qe_ray.tables.readers.reading import Reading

_COLUMNS = ("system", "source", "target", "rater", "category", "severity")
_SEGMENT_IDS = ("globalsegid", "seg_id", "docsegid", "doc_id")  # the first that a file has
_WEIGHTS = {"major": 5.0, "minor": 1.0, "neutral": 0.0, "no_error": 0.0, "hotw_test": 0.0}
_MARKED_SPAN = re.compile("<v>.*?(?:</v>|$)", re.DOTALL)
_SPAN_FIELDS = ("text", "severity", "category", "rater")
_SPANS = pa.list_(
    pa.struct([("start", pa.int64()), ("end", pa.int64()), *((name, pa.string()) for name in _SPAN_FIELDS)])
)


@dataclass(slots=True)
class _Segment:
    """One system's translation of one source, with all its ratings so far."""

    line: int
    source: str
    translation: str
    penalties: dict[str, float] = field(default_factory=lambda: defaultdict(float))  # by rater
    spans: list[dict[str, Any]] = field(default_factory=list)


def has_ratings(names: list[str]) -> bool:
    folded = set(map(fold, names))
    return folded.issuperset(_COLUMNS) and not folded.isdisjoint(_SEGMENT_IDS)


def read_ratings(file: Location, names: list[str], rows: Iterable[Row[list[str]]], reading: Reading) -> Iterator[Piece]:
    """The score is minus the weights of a segment's errors, averaged over its raters."""
    # The user may have named the file's own columns with --column.
    source, target, system = (
        theirs if fold(reading.renamer.mapping.get(ours, "")) == theirs else ours
        for ours, theirs in (("src_text", "source"), ("tgt_text", "target"), ("tgt_system", "system"))
    )
    segments = _segments(file, list(map(fold, names)), rows)
    # A segment's number names it alone, unless the file counts anew in each document.
    is_unique = len({key[1:] for key in segments}) == len({key[2] for key in segments})
    schema = pa.schema(
        dict.fromkeys([system, "doc_id", "document", source, target], TEXT)
        | {"score": pa.float64(), "human_spans": _SPANS}
    )
    rows_of_segments = (
        (
            segment.line,
            (
                system_name,
                number if is_unique else f"{document}_{number}",
                document,
                segment.source,
                segment.translation,
                0.0 - sum(segment.penalties.values()) / len(segment.penalties),  # never -0.0
                segment.spans,
            ),
            len(segment.source) + len(segment.translation),
        )
        for (system_name, document, number), segment in segments.items()
    )
    for lines, run in in_runs(rows_of_segments):
        columns = [pa.array([row[index] for row in run], kind) for index, kind in enumerate(schema.types)]
        yield Piece(pa.table(columns, schema=schema), schema.names, Origin(str(file), "line", lines))


def _segments(file: Location, names: list[str], rows: Iterable[Row[list[str]]]) -> dict[tuple[str, ...], _Segment]:
    rating_of = itemgetter(*map(names.index, _COLUMNS))
    id_position = next(names.index(name) for name in _SEGMENT_IDS if name in names)
    document_position = names.index("doc") if "doc" in names else None
    segments: dict[tuple[str, ...], _Segment] = {}
    for line, fields, _ in rows:
        system, source, marked, rater, category, severity = rating_of(fields)
        document = "" if document_position is None else fields[document_position]
        key = (system.strip(), document.strip(), fields[id_position].strip())
        translation = _unmarked(marked)
        if (segment := segments.get(key)) is None:
            segment = segments[key] = _Segment(line, _unmarked(source), translation)
        elif translation != segment.translation and translation.split() != segment.translation.split():
            raise UserError(
                f"{file}, line {line} rates the same segment and system as line {segment.line}, but another "
                "translation. Give each campaign's ratings as a file of their own."
            )
        severity = severity.strip().lower()
        segment.penalties[rater.strip()] += _weight(category, severity, f"{file}, line {line}")
        if "<v>" in marked and severity in ("major", "minor", "neutral"):
            details = {"severity": severity, "category": category, "rater": rater}
            segment.spans += [span | details for span in _marked_spans(marked, segment.translation)]
    return segments


def _weight(category: str, severity: str, where: str) -> float:
    if category.lower().startswith("non-translation"):
        return 25.0
    if severity == "minor" and category.strip().lower() == "fluency/punctuation":
        return 0.1
    if (weight := _WEIGHTS.get(severity.replace("-", "_"))) is None:
        raise UserError(
            f"{where}: the severity {severity[:40]!r} has no weight in Google's scheme. "
            "Write Major, Minor, Neutral or No-error."
        )
    return weight


def _unmarked(text: str) -> str:
    return text.replace("<v>", "").replace("</v>", "")


def _marked_spans(marked: str, translation: str) -> Iterator[dict[str, Any]]:
    """A mark that is never closed runs to the end of the text."""
    unmarked = _unmarked(marked)
    for match in _MARKED_SPAN.finditer(marked):
        start = len(_unmarked(marked[: match.start()]))
        end = start + len(_unmarked(match[0]))
        if unmarked != translation:
            start, end = (_same_place(offset, unmarked, translation) for offset in (start, end))
            start = min(end, len(translation) - len(translation[start:].lstrip()))
        yield {"start": start, "end": end, "text": translation[start:end]}


def _same_place(offset: int, text: str, respaced: str) -> int:
    """The offset in a copy of the text that differs only in its spaces, as two raters' copies may."""
    characters_before = len("".join(text[:offset].split()))
    ends = [0, *(match.end() for match in re.finditer(r"\S", respaced))]
    return ends[characters_before]
