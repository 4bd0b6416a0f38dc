"""The flags that the texts alone decide. `Scorer` uses them too, so this module needs neither Arrow nor Polars."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, lru_cache
from itertools import chain, starmap, zip_longest
from operator import eq

import numpy as np
import pycld2

from qe_ray.tables.languages import Language, language, parse_language

FAULTS = ("empty", "copy", "wrong_language")  # the text is no translation, whatever it scores
FLAGS = (*FAULTS, "truncated", "unscored")

LANGUAGE_OPENING = 48  # characters; they clear most rows, which is much faster than reading the rows whole

_UNTRANSLATABLE = re.compile(
    r"""(?:https?://|www\.)[!-~]+                             # a URL
    | (?<![!-~])[!-~]+\.(?:com|org|net|edu|gov|io)\b[!-~]*    # a bare domain
    | (?<![!-~])[!-?A-~]+@[!-~]+                              # an email address
    | [#@][^\s#@，。、]+                                      # a hashtag or a handle
    | </?[A-Za-z][^<>]*> | \{\w*\} | %(?:\(\w+\))?[sd]\b      # markup and placeholders
    | (?<![A-Za-z])[A-Za-z]*\d[A-Za-z\d]*                     # a number, or a code such as A320
    """,
    re.VERBOSE,
)

# The identifier confuses these, and so may readers.
_NEAR_TWINS = (
    ("bs", "hr", "sr"),
    ("id", "ms"),
    ("da", "no", "nn"),
    ("cs", "sk"),
    ("bg", "mk", "sr"),
    ("gl", "pt"),
    ("gl", "es"),
    ("ca", "oc"),
    ("af", "nl"),
    ("en", "sco"),
    ("bho", "hi"),
    ("as", "bn"),
    ("bo", "dz"),
    ("rn", "rw"),
    ("nr", "ss", "xh", "zu"),
    ("nso", "st", "tn"),
    ("crs", "ht", "mfe"),
)
_IN_TWO_SCRIPTS = ("sr", "zh")  # the identifier knows every other language in its usual script alone
_FEWEST_WORDS = 4
_FEWEST_HAN_CHARACTERS = 20  # a Japanese heading may have no kana, and then reads as Chinese
_KANA = re.compile("[ぁ-ゖァ-ヺ]")


def text_flags(
    sources: Sequence[str],
    translations: Sequence[str],
    references: Sequence[str] | None = None,
    languages: str | Sequence[str | None] | None = None,
) -> dict[str, np.ndarray]:
    """A mask for each of `FAULTS`. `languages` is the target language of all rows, or of each row."""
    empty = blanks(sources) | blanks(translations)
    if references is not None:
        empty |= blanks(references)
    if languages is None or isinstance(languages, str):
        languages = [languages] * len(translations)
    return {
        "empty": empty,
        "copy": _mask(map(is_copy, sources, translations)),
        "wrong_language": _mask(map(cache(is_wrong_language), translations, languages)),
    }


def blanks(texts: Iterable[str | None]) -> np.ndarray:
    return _mask(not text or text.isspace() for text in texts)


def _mask(values: Iterable[bool]) -> np.ndarray:
    return np.fromiter(values, bool)


def is_copy(source: str, translation: str) -> bool:
    """Whether the two differ only in case, punctuation and spacing, although there are words to translate."""
    is_same = all(starmap(eq, zip_longest(letters(source), letters(translation))))
    return is_same and _has_letters(_translatable(source))


def letters(text: str) -> Iterator[str]:
    """The text's letters, marks and digits in one case and form, which is what `is_copy` compares."""
    return chain.from_iterable(map(_letters_of_character, text))


@cache
def _letters_of_character(character: str) -> str:
    parts = unicodedata.normalize("NFKD", character).casefold()
    return "".join(part for part in parts if unicodedata.category(part)[0] in "LMN")


def _translatable(text: str) -> str:
    return _UNTRANSLATABLE.sub(" ", text)


def _has_letters(text: str) -> bool:
    return any(map(str.isalpha, text))


def is_wrong_language(translation: str, target: str | None) -> bool:
    """Whether the identifier is sure of another language, and finds none of the target language in the text."""
    if not doubtful_openings([translation[:LANGUAGE_OPENING]], target):
        return False
    accepted = _accepted_codes(target)
    hint = accepted[0]
    words = _translatable(translation)
    if not _has_letters(words):
        return False
    if not words.isprintable():
        words = "".join(character if character.isprintable() else " " for character in words)
    codes = _identified(words, hint)
    if codes[0] == "un" or any(code in accepted for code in codes) or _too_alike_to_tell(words, hint, codes[0]):
        return False
    return _identified(words[-LANGUAGE_OPENING:], hint)[0] not in accepted  # a long foreign title may come first


def doubtful_openings(openings: Iterable[str], target: str | None) -> list[str]:
    """Those that are not plainly in the target language. There are none if the identifier does not know it."""
    accepted = _accepted_codes(target)
    if not accepted:
        return []
    return [opening for opening in openings if _language_of_opening(opening, accepted[0]) not in accepted]


@lru_cache(maxsize=1 << 15)  # a corpus comes in batches, and its repeats may lie in different ones
def _language_of_opening(opening: str, hint: str) -> str:
    return _identified(opening, hint)[0] if opening.isprintable() else "un"


def _too_alike_to_tell(text: str, target_code: str, identified_code: str) -> bool:
    """The identifier is often sure and wrong about a few words in a script that both languages use."""
    target, identified = language(target_code), language(identified_code)
    if (target, identified) == ("zh", "ja"):
        return not _KANA.search(text)
    if (target, identified) == ("ja", "zh"):
        return len(text) < _FEWEST_HAN_CHARACTERS
    is_same_script = _usual_script(target) == _usual_script(identified)
    return is_same_script and sum(map(_has_letters, text.split())) < _FEWEST_WORDS


@lru_cache(maxsize=256)
def _usual_script(code: str) -> str:
    return Language(code).variety.script


def _identified(text: str, hint: str) -> tuple[str, ...]:
    """The identifier's codes for the text's languages, the main one first; `un` if it is not sure.

    The text must be printable: the identifier raises on control characters.
    """
    is_sure, _, (first, second, third) = pycld2.detect(text, isPlainText=True, hintLanguage=hint)
    return (first[1], second[1], third[1]) if is_sure else ("un",)


@lru_cache(maxsize=4096)
def _accepted_codes(target: str | None) -> tuple[str, ...]:
    """The identifier's codes for the target language and then its near twins; none if it does not know it."""
    parsed = parse_language(target) if target else None
    if parsed is None or parsed.code not in _identifier_codes():
        return ()
    if parsed.code not in _IN_TWO_SCRIPTS and not parsed.in_usual_script:
        return ()
    twins = [twin for group in _NEAR_TWINS if parsed.code in group for twin in group]
    return tuple(code for name in (parsed.code, *twins) for code in _identifier_codes()[name])


@lru_cache(maxsize=1)
def _identifier_codes() -> dict[str, list[str]]:
    """The identifier's codes for each of our codes. Hebrew is `iw` there, and Chinese both `zh` and `zh-Hant`."""
    by_name = dict(pycld2.LANGUAGES)
    codes: dict[str, list[str]] = {}
    for name in pycld2.DETECTED_LANGUAGES:
        codes.setdefault(language(by_name[name]), []).append(by_name[name])
    return codes
