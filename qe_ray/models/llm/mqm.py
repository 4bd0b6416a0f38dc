"""The errors that a model lists, as spans of the translation and as a score."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple, TypedDict

from qe_ray.models.llm.answers import UnusableAnswerError, whole_text

# GEMBA-MQM's weights and limits.
WEIGHTS = {"critical": 25, "major": 5, "minor": 1}
_COUNTED_ERRORS, _WORST = 5, 25

_HARMLESS = ("neutral", "no-error")
_SEVERITY = "|".join(WEIGHTS)
_NO_ERRORS = re.compile(r"\W*(no[- ]errors?( found)?|none)\W*", re.IGNORECASE)
_TOWER_LINE = re.compile(rf'(?:[-*]\s*)?"(?P<text>.*)"\s*-\s*(?P<severity>{_SEVERITY})\W*', re.IGNORECASE)
_TAGGED = re.compile(rf"<(?P<severity>{_SEVERITY})>(?P<text>.*?)</(?P=severity)>", re.DOTALL)


class Error(NamedTuple):
    """An error as the model names it."""

    text: str
    severity: str
    category: str | None = None
    start: int | None = None  # in the translation, if the answer marks the place


class ErrorSpan(TypedDict):
    """xCOMET's span with a category. The offsets count characters, and are None for text that is not there."""

    start: int | None
    end: int | None
    text: str
    severity: str
    confidence: float | None  # an LLM gives none
    category: str | None


def errors_in_json(listed: Any) -> list[Error]:
    if not isinstance(listed, list) or not all(isinstance(entry, dict) for entry in listed):
        raise UnusableAnswerError("does not hold a list of errors")
    errors = []
    for entry in listed:
        severity = str(entry.get("severity")).strip().lower()
        if severity in _HARMLESS:
            continue
        if severity not in WEIGHTS:
            raise UnusableAnswerError(f"has an error whose severity is not one of {', '.join(WEIGHTS)}")
        text = whole_text(entry.get("span") or entry.get("text") or "", "span")
        category = whole_text(entry.get("category") or "", "category").strip().lower()
        errors.append(Error(text, severity, category or None))
    return errors


def errors_in_prose(answer: str, translation: str) -> list[Error]:
    """Tower's two forms: lines of `"span" - major`, and the translation with <major> tags around its errors."""
    if _NO_ERRORS.fullmatch(answer):
        return []
    lines = [_TOWER_LINE.fullmatch(line.strip()) for line in answer.splitlines() if line.strip()]
    if lines and all(lines):
        return [Error(line["text"], line["severity"].lower()) for line in lines if line]
    if _TAGGED.search(answer) and _TAGGED.sub(r"\g<text>", answer) == translation.strip():
        indent = len(translation) - len(translation.lstrip())
        return [
            Error(tag["text"], tag["severity"], start=indent + len(_TAGGED.sub(r"\g<text>", answer[: tag.start()])))
            for tag in _TAGGED.finditer(answer)
        ]
    raise UnusableAnswerError("does not hold a list of errors")


def located(errors: Sequence[Error], translation: str) -> list[ErrorSpan]:
    """The errors as spans. Text that is listed twice takes its first two places in the translation."""
    spans: list[ErrorSpan] = []
    for error in errors:
        span: ErrorSpan = {
            "start": None,
            "end": None,
            "text": error.text,
            "severity": error.severity,
            "confidence": None,
            "category": error.category,
        }
        if places := _places(error, translation):
            taken = {(earlier["start"], earlier["end"]) for earlier in spans}
            start, end = next((place for place in places if place not in taken), places[0])
            span.update({"start": start, "end": end, "text": translation[start:end]})
        spans.append(span)
    return spans


def _places(error: Error, translation: str) -> list[tuple[int, int]]:
    """Whole words come before parts of words, and those before text that differs in case or spacing."""
    if not error.text.strip() or "omission" in (error.category or ""):  # an omission quotes the source
        return []
    if error.start is not None:
        return [(error.start, error.start + len(error.text))]
    text = error.text.strip()
    if translation.count(text) == 1:  # the usual case, which need not wait for a pattern to be compiled
        return [(translation.index(text), translation.index(text) + len(text))]
    exact, loose = re.escape(text), r"\s+".join(map(re.escape, text.split()))
    for pattern in (rf"(?<!\w){exact}(?!\w)", exact, f"(?i){loose}"):
        if places := [match.span() for match in re.finditer(pattern, translation)]:
            return places
    return []


def mqm_score(errors: Sequence[Error]) -> float:
    """From -25 to 0."""
    heaviest = sorted((WEIGHTS[error.severity] for error in errors), reverse=True)[:_COUNTED_ERRORS]
    return -min(sum(heaviest), _WORST)
