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
# Where the field's usual code is not the one that langcodes prefers.
_USUAL_CODES = {"fil": "tl", "nb": "no"}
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
    def in_usual_script(self) -> bool:
        """False for `hi_Latn` and `zh_TW`; true for `hi`, `hi_Deva` and `zh_CN`."""
        return self.likely_script == Language(self.code).likely_script

    @property
    def likely_script(self) -> str:
        """The script that it names, or else the one that is usual for the language in its region."""
        import langcodes

        likely = langcodes.Language.make(self.code, territory=self.region.upper() or None).maximize()
        return self.script or (likely.script or "").lower()


@lru_cache(maxsize=4096)
def parse_language(spelling: str) -> Language | None:
    """None for text that is neither a code nor a language's name. An unregistered code stays as it is."""
    import langcodes

    tag = spelling.strip().lower().replace("-", "_")
    first, *subtags = tag.split("_")
    if len(first) > 3:
        if language_named := _language_named(spelling):
            return language_named
    elif _TAG.fullmatch(tag) and langcodes.tag_is_valid(first):
        known = langcodes.Language.get(first).prefer_macrolanguage()
        first = known.language or first
    if not _TAG.fullmatch(tag):
        return None
    script = next((subtag for subtag in subtags if len(subtag) == 4 and subtag.isalpha()), "")
    region = "_".join(subtag for subtag in subtags if subtag not in (script, _NO_REGION))
    return Language(_USUAL_CODES.get(first, first), script, region)


def _language_named(name: str) -> Language | None:
    import langcodes

    try:
        return parse_language(langcodes.find(name).to_tag())
    except LookupError:
        return None


def language(spelling: str) -> str:
    """The bare code: `zh` for ZH, zho, zh_CN, zh-Hant and Chinese."""
    parsed = parse_language(spelling)
    return parsed.code if parsed else spelling.strip().lower()


def untrained_languages(spellings: Iterable[str], trained: Collection[str] = XLM_R_LANGUAGES) -> list[str]:
    """The bare codes, sorted, of those languages that are not among `trained`. Blank ones are passed over."""
    return sorted({language(spelling) for spelling in spellings if spelling} - set(map(language, trained)) - {""})
