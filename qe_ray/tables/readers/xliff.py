"""XLIFF 1.2 and 2: a row for each segment that is to be translated."""

from collections.abc import Iterator

from qe_ray.formatting import counted
from qe_ray.tables.locations import Location
from qe_ray.tables.readers.pieces import Piece, Row
from qe_ray.tables.readers.reading import Reading
from qe_ray.tables.readers.records import Record, record_pieces, sized
from qe_ray.tables.readers.xml_files import XML_LANG, Element, child, children, elements, inherited, name_of, text_of

_Segment = tuple[Element | None, Element | None]  # its source and its target


def read_xliff(file: Location, reading: Reading) -> Iterator[Piece]:
    """The doc_id is the unit's id, with the segment's number after a # if the unit has several.

    Ids are unique only within one <file>, so from the second on they start with its position, as in file2/7.
    """
    return record_pieces(file, "line", _rows(file, reading), reading)


def _rows(file: Location, reading: Reading) -> Iterator[Row[Record]]:
    untranslatable = 0
    parent, shared = None, {}
    current_file, files_seen = None, 0
    for unit in elements(file, "trans-unit", "unit"):
        if unit.getparent() is not parent:
            parent = unit.getparent()
            shared = _shared_columns(parent)
            if (enclosing_file := next(unit.iterancestors("{*}file"), None)) is not current_file:
                current_file, files_seen = enclosing_file, files_seen + 1
        unit_id = f"file{files_seen}/{unit.get('id')}" if files_seen > 1 else unit.get("id")
        if inherited(unit, "translate") == "no":
            untranslatable += 1
            continue
        segments = _segments_of_version_2(unit) if name_of(unit) == "unit" else _segments_of_version_1(unit)
        for number, (source, target) in enumerate(segments, 1):
            record = {
                "doc_id": f"{unit_id}#{number}" if len(segments) > 1 else unit_id,
                **shared,
                "src_text": text_of(file, source),
                "tgt_text": text_of(file, target),
            }
            if "tgt_lang" not in shared and target is not None and target.get(XML_LANG):
                record["tgt_lang"] = target.get(XML_LANG)
            yield sized(unit.sourceline, record)
    if untranslatable:
        reading.notes.append(f'Left out {counted(untranslatable, "unit")} of {file} marked translate="no"')


def _shared_columns(parent: Element) -> dict[str, str]:
    columns = {
        "document": inherited(parent, "original"),
        "src_lang": inherited(parent, "source-language") or inherited(parent, "srcLang"),
        "tgt_lang": inherited(parent, "target-language") or inherited(parent, "trgLang"),
    }
    return {name: value for name, value in columns.items() if value}


def _segments_of_version_2(unit: Element) -> list[_Segment]:
    return [(child(segment, "source"), child(segment, "target")) for segment in children(unit, "segment")]


def _segments_of_version_1(unit: Element) -> list[_Segment]:
    """The whole unit, unless a tool has marked its sentences on both sides."""
    target = child(unit, "target")
    sources = _marked_segments(child(unit, "seg-source"))
    if sources and (targets := _marked_segments(target)):
        return [(sources.get(mark), targets.get(mark)) for mark in sources | targets]
    return [(child(unit, "source"), target)]


def _marked_segments(element: Element | None) -> dict[object, Element]:
    if element is None:
        return {}
    marks = [mark for mark in element.iter("{*}mrk") if mark.get("mtype") == "seg"]
    return {mark.get("mid", position): mark for position, mark in enumerate(marks)}
