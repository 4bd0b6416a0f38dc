"""What the XML formats share: a parser that streams and fetches nothing, and text without its inline codes."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from qe_ray.errors import UserError
from qe_ray.tables.locations import Location

Element = Any  # lxml's, which is imported only when a file needs it

XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"  # the attribute xml:lang

_FREED_EVERY = 256  # elements
_PAIRED_CODES = {"bpt", "ept", "sc", "ec", "bx", "ex", "sm", "em"}
_LONE_CODES = {"ph", "x", "it", "ut"}
_PAIRED, _LONE = "\x01", "\x02"  # stand in for codes; XML 1.0 cannot hold them
_CODES_AND_SPACES = re.compile(" *[\x01\x02][ \x01\x02]*")


def root_name(file: Location) -> str:
    with _parsed(file, events=("start",)) as events:
        return name_of(next(events)[1])


def elements(file: Location, *names: str) -> Iterator[Element]:
    """Each element of one of these names, in any namespace. It is freed when the next is asked for."""
    with _parsed(file, tag=[f"{{*}}{name}" for name in names]) as events:
        for count, (_, element) in enumerate(events):
            if count == 0:
                _refuse_entities(file, element)
            yield element
            element.clear()
            if count % _FREED_EVERY == 0:
                _free_all_before(element)


def name_of(element: Element) -> str:
    return str(element.tag).rpartition("}")[2]


def children(element: Element, name: str) -> list[Element]:
    """The children of that name, in the element's own namespace."""
    tag = element.tag[: element.tag.rfind("}") + 1] + name
    return [inner for inner in element if inner.tag == tag]


def child(element: Element, name: str) -> Element | None:
    matches = children(element, name)
    return matches[0] if matches else None


def inherited(element: Element, attribute: str) -> str | None:
    """The attribute's value on the element itself, or on the nearest one around it that has it."""
    while element is not None:
        if (value := element.get(attribute)) is not None:
            return str(value)
        element = element.getparent()
    return None


def text_of(file: Location, element: Element | None) -> str | None:
    """What a reader of the translation would see: no inline tags, and none of the codes inside them."""
    if element is None:
        return None
    if not len(element):
        return str(element.text or "").strip()
    return _CODES_AND_SPACES.sub(_in_place_of_codes, "".join(_fragments(file, element))).strip()


def _free_all_before(element: Element) -> None:
    while (parent := element.getparent()) is not None:
        del parent[: parent.index(element)]
        element = parent


def _fragments(file: Location, element: Element) -> Iterator[str]:
    yield element.text or ""
    for inner in element:
        name = name_of(inner)
        if not isinstance(inner.tag, str):
            raise UserError(
                f"{file}, line {element.sourceline}: qe-ray expands no entity such as {inner.text}. "
                "Write the character itself."
            )
        if name in _PAIRED_CODES:
            yield _PAIRED
        elif name in _LONE_CODES:
            yield _LONE
        elif name != "cp":  # XLIFF 2's way to write a control character
            yield from _fragments(file, inner)
        yield inner.tail or ""


def _in_place_of_codes(match: re.Match[str]) -> str:
    """One space if there was any, or if a lone code, such as a line break, is all that parts two words."""
    before, after = match.string[match.start() - 1 : match.start()], match.string[match.end() : match.end() + 1]
    parts_words = _LONE in match[0] and after.isalnum() and (before.isalnum() or before in tuple(".,:;!?"))
    return " " if " " in match[0] or parts_words else ""


def _refuse_entities(file: Location, element: Element) -> None:
    definitions = element.getroottree().docinfo.internalDTD
    if definitions is not None and (entity := next(definitions.iterentities(), None)) is not None:
        raise UserError(
            f"{file} defines the entity {entity.name}, and qe-ray expands none. "
            "Write the text itself in its place, and remove the definition."
        )


@contextmanager
def _parsed(file: Location, **selection: Any) -> Iterator[Any]:
    from lxml import etree

    with file.open() as binary:
        try:
            yield etree.iterparse(
                _Bytes(binary),
                resolve_entities=False,
                load_dtd=False,
                no_network=True,
                remove_comments=True,
                remove_pis=True,
                **selection,
            )
        except etree.XMLSyntaxError as error:
            raise UserError(
                f"{file}, line {error.lineno or 1}: this is not well-formed XML ({error.msg}). "
                "Correct it, or export the file again."
            ) from error


class _Bytes:
    """Shows lxml a file's content and not its name, which for a pipe is a number."""

    def __init__(self, file: Any) -> None:
        self.read = file.read
