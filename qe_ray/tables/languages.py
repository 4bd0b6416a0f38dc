"""Language codes, however they are spelled: `de`, `deu`, `deu_Latn`, `de_DE` and `German` are one language."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from functools import lru_cache
from typing import NamedTuple

# The languages of CC-100, on which XLM-R and InfoXLM were trained, as the model card of COMETKiwi-22 lists them.
XLM_R_LANGUAGES = frozenset(
    """af am ar as az be bg bn br bs ca cs cy da de el en eo es et eu fa fi fr fy ga gd gl gu ha he hi hr hu hy id
    is it ja jv ka kk km kn ko ku ky la lo lt lv mg mk ml mn mr ms my ne nl no om or pa pl ps pt ro ru sa sd si sk
    sl so sq sr su sv sw ta te th tl tr ug uk ur uz vi xh yi zh""".split()  # noqa: SIM905
)

_TAG = re.compile(r"[a-z]{2,20}(_[a-z0-9]{1,8})*")
_NAME_WITH_REGION = re.compile(r"(.+?)\s*\((.+)\)")
_SCRIPT_NAMES = ("simplified", "traditional", "latin", "cyrillic", "arabic")
_USUAL_CODES = {"fil": "tl", "nb": "no"}  # where the field's code is not the one that langcodes prefers
_TWI = ("tw", "twi")  # langcodes turns it into Akan, but FLORES has both
_SAME_SCRIPTS = {"hang": "kore"}  # FLORES writes kor_Hang for ordinary Korean
_NO_REGION = "xx"  # mBART's, as in en_XX


class Language(NamedTuple):
    """A language, with the script and the region that its code named, if any. All are in lower case."""

    code: str
    script: str = ""
    region: str = ""

    @property
    def tag(self) -> str:
        """Such as `pt_br`. It becomes part of a file's name, and of a language pair's."""
        return "_".join(part for part in self if part)

    @property
    def variety(self) -> Language:
        """With the usual script and region filled in, so that it is equal for `zh`, `zh_CN` and `zh-Hans`."""
        import langcodes

        named = langcodes.Language.make(
            self.code, script=self.script.title() or None, territory=self.region.upper() or None
        )
        likely = named.maximize()
        region = "" if self.code == "pt" else likely.territory  # plain `pt` is Brazil's as often as Portugal's
        script = self.script or (likely.script or "").lower()
        return Language(self.code, _SAME_SCRIPTS.get(script, script), self.region or (region or "").lower())

    @property
    def in_usual_script(self) -> bool:
        """False for `hi_Latn` and `zh_TW`; true for `hi`, `hi_Deva` and `zh_CN`."""
        return self.variety.script == Language(self.code).variety.script


@lru_cache(maxsize=4096)
def parse_language(spelling: str) -> Language | None:
    """None for text that is neither a code nor a language's name. An unregistered code stays as it is."""
    import langcodes

    tag = spelling.strip().lower().replace("-", "_")
    code, *subtags = tag.split("_")
    if len(code) > 3 and (named := _language_named(spelling.strip())):
        return named
    if not _TAG.fullmatch(tag):
        return None
    script = next((subtag for subtag in subtags if len(subtag) == 4 and subtag.isalpha()), "")
    region = "_".join(subtag for subtag in subtags if subtag not in (script, _NO_REGION))
    if code in _TWI:
        return Language(_TWI[0], script, region)
    if len(code) <= 3 and langcodes.tag_is_valid(code):
        standard = langcodes.Language.get(code).prefer_macrolanguage()  # Dari, `prs`, becomes fa-AF
        code, region = standard.language or code, region or (standard.territory or "").lower()
    return Language(_USUAL_CODES.get(code, code), script, region)


def _language_named(name: str) -> Language | None:
    """From `German`, `Deutsch`, `Brazilian Portuguese`, `Chinese (Traditional)` or `Portuguese (Brazil)`."""
    import langcodes

    try:
        named = langcodes.find(name)
        qualified = _NAME_WITH_REGION.fullmatch(name)
        if qualified and named == langcodes.find(qualified[1]):  # the search has passed over the brackets
            kind = "script" if qualified[2].lower() in _SCRIPT_NAMES else "territory"
            named = named.update(langcodes.find_name(kind, qualified[2]))
    except LookupError:
        return None
    return parse_language(named.to_tag())


def names_in_table(languages: Collection[Language]) -> dict[Language, str]:
    """The bare code for each language, but names such as `pt_br` and `pt_pt` where there are several varieties."""
    spellings: dict[Language, list[Language]] = {}
    for spelled in languages:
        spellings.setdefault(spelled.variety, []).append(spelled)
    names: dict[Language, str] = {}
    for variety, alike in spellings.items():
        rivals = [other for other in spellings if other.code == variety.code and other != variety]
        names |= dict.fromkeys(alike, _variety_name(variety, alike, rivals))
    return names


def _variety_name(variety: Language, spellings: list[Language], rivals: list[Language]) -> str:
    if not rivals or Language(variety.code) in spellings:
        return variety.code
    shortest = min(spellings, key=lambda spelled: (len(spelled.tag), spelled.tag))
    if all(rival.script != variety.script for rival in rivals):
        return Language(variety.code, variety.script).tag
    return shortest.tag


def language(spelling: str) -> str:
    """The bare code: `zh` for ZH, zho, zh_CN, zh-Hant and Chinese."""
    parsed = parse_language(spelling)
    return parsed.code if parsed else spelling.strip().lower()


def untrained_languages(spellings: Iterable[str], trained: Collection[str] = XLM_R_LANGUAGES) -> list[str]:
    """The bare codes, sorted, of those languages that are not among `trained`. Blank ones are passed over."""
    return sorted({language(spelling) for spelling in spellings if spelling} - set(map(language, trained)) - {""})
