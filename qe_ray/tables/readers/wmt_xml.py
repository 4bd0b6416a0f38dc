"""WMT's XML test sets: documents with a source, references and the systems' translations."""

from collections.abc import Iterator

from qe_ray.errors import UserError
from qe_ray.formatting import counted
from qe_ray.tables.locations import Location
from qe_ray.tables.readers.choices import offered_columns
from qe_ray.tables.readers.pieces import Piece, Row
from qe_ray.tables.readers.reading import Reading
from qe_ray.tables.readers.records import Record, record_pieces, sized
from qe_ray.tables.readers.xml_files import Element, child, children, elements, text_of

_Segments = dict[str, tuple[int, str | None]]  # by id: the line and the text


def read_wmt_xml(file: Location, reading: Reading) -> Iterator[Piece]:
    """A row for each system and segment. Its doc_id is the document's id and the segment's."""
    return record_pieces(file, "line", _rows(file, reading), reading)


def _rows(file: Location, reading: Reading) -> Iterator[Row[Record]]:
    untranslated = 0
    for document in elements(file, "doc"):
        name, source = document.get("id"), child(document, "src")
        where = f"{file}, line {document.sourceline}: the document {name}"
        if source is None:
            raise UserError(f"{where} has no <src>. Use the file that holds the sources too.")
        sources = _segments(file, source)
        hypotheses = children(document, "hyp")
        if not hypotheses:
            untranslated += 1
        references_by_language: dict[str | None, dict[str, _Segments]] = {}
        for hypothesis in hypotheses:
            language = _language(hypothesis)
            if language not in references_by_language:
                references_by_language[language] = _references(file, document, language, reading, where)
            references = references_by_language[language]
            translations = _segments(file, hypothesis)
            if extra := translations.keys() - sources.keys():
                raise UserError(f"{where} has a translation of segment {min(extra)}, but no such source. Correct it.")
            labels = {
                "document": name,
                "domain": document.get("domain"),
                "src_lang": _language(source),
                "tgt_lang": language,
                "tgt_system": hypothesis.get("system"),
            }
            labels = {column: label for column, label in labels.items() if label}
            for segment, (_, text) in sources.items():
                line, translation = translations.get(segment, (hypothesis.sourceline, None))
                record = {"doc_id": f"{name}_{segment}", **labels, "src_text": text, "tgt_text": translation}
                record |= {column: texts.get(segment, (0, None))[1] for column, texts in references.items()}
                yield sized(line, record)
    if untranslated:
        reading.notes.append(f"Left out {counted(untranslated, 'document')} of {file} without a translation (<hyp>)")


def _references(
    file: Location, document: Element, language: str | None, reading: Reading, where: str
) -> dict[str, _Segments]:
    """The references, by the name of their column. Translator A's is refA, as in WMT's other files."""
    offered = {}
    for position, reference in enumerate(children(document, "ref"), 1):
        if language is None or _language(reference) in (None, language):
            offered["ref" + reference.get("translator", str(position)).removeprefix("ref")] = reference
    columns = offered_columns("ref_text", offered, reading.renamer, where)
    if "ref_text" in reading.renamer.wanted.required and "ref_text" not in (*columns, *reading.renamer.mapping):
        if not offered:
            raise UserError(f"{where} has no reference. Use a model that needs none.")
        raise UserError(
            f"{where} has several references: {', '.join(offered)}. "
            f"Choose one, such as with --column ref_text={next(iter(offered))}."
        )
    return {column: _segments(file, offered[name]) if name else {} for column, name in columns.items()}


def _language(element: Element) -> str | None:
    return element.get("lang") or element.get("language")


def _segments(file: Location, element: Element) -> _Segments:
    segments: _Segments = {}
    for position, segment in enumerate(element.iter("{*}seg"), 1):
        if (name := segment.get("id", str(position))) in segments:
            raise UserError(f"{file}, line {segment.sourceline} repeats the segment id {name}. Give each its own.")
        segments[name] = segment.sourceline, text_of(file, segment)
    return segments
