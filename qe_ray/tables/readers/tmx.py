"""TMX, the format of translation memories: a row for each translation of each unit."""

from collections.abc import Iterator

from qe_ray.errors import UserError
from qe_ray.formatting import counted
from qe_ray.tables.locations import Location
from qe_ray.tables.readers.pieces import Piece, Row
from qe_ray.tables.readers.reading import Reading
from qe_ray.tables.readers.records import Record, record_pieces, sized
from qe_ray.tables.readers.xml_files import XML_LANG, Element, child, children, elements, name_of, text_of

_ANY_LANGUAGE = "*all*"


def read_tmx(file: Location, reading: Reading) -> Iterator[Piece]:
    """--src-lang chooses the source in place of the file's srclang, and --tgt-lang one language among several."""
    return record_pieces(file, "line", _rows(file, reading), reading)


def _rows(file: Location, reading: Reading) -> Iterator[Row[Record]]:
    options = reading.options
    header_language = None
    position = incomplete = 0
    for unit in elements(file, "header", "tu"):
        if name_of(unit) == "header":
            header_language = unit.get("srclang")
            continue
        position += 1
        variants = [(variant.get(XML_LANG) or variant.get("lang") or "", variant) for variant in children(unit, "tuv")]
        source_language = options.src_lang or unit.get("srclang") or header_language or _ANY_LANGUAGE
        if source_language.lower() == _ANY_LANGUAGE:
            raise UserError(
                f"{file}, line {unit.sourceline} does not say which language is the source. "
                f"Choose one of {', '.join(code for code, _ in variants)} with --src-lang."
            )
        sources = _in_language(variants, source_language)
        targets = [variant for variant in variants if not sources or variant[0] != sources[0][0]]
        if options.tgt_lang:
            targets = _in_language(targets, options.tgt_lang)
        if not sources or not targets:
            incomplete += 1
            continue
        source_code, source = sources[0][0], text_of(file, child(sources[0][1], "seg"))
        for code, variant in targets:
            record = {
                "doc_id": unit.get("tuid") or str(position),
                "src_lang": source_code,
                "tgt_lang": code,
                "src_text": source,
                "tgt_text": text_of(file, child(variant, "seg")),
            }
            yield sized(unit.sourceline, record)
    if incomplete:
        reading.notes.append(f"Left out {counted(incomplete, 'unit')} of {file} without the source or target language")


def _in_language(variants: list[tuple[str, Element]], wanted: str) -> list[tuple[str, Element]]:
    """The variants with that very code or else, since `en` also stands for `en-US`, those of the same language."""
    if exact := [variant for variant in variants if variant[0] == wanted]:
        return exact
    spelling = wanted.lower().replace("_", "-")
    if exact := [variant for variant in variants if variant[0].lower().replace("_", "-") == spelling]:
        return exact
    from qe_ray.tables.languages import language

    is_bare = "-" not in spelling
    return [
        (code, variant)
        for code, variant in variants
        if (is_bare or code.isalpha()) and code and language(code) == language(wanted)
    ]
