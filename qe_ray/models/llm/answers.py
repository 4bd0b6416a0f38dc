"""Finding the answer in what a model wrote. A server that ignores the schema lets it write anything."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

_THOUGHTS = re.compile(r"\A\s*<think>.*?(</think>|\Z)", re.DOTALL)
_OBJECT_START = re.compile(r'\{\s*"')
_DECODER = json.JSONDecoder(strict=False)  # models leave line breaks in their strings


class UnusableAnswerError(Exception):
    """Its message completes the sentence "The answer ..."."""


def without_thoughts(text: str, row_texts: Iterable[str]) -> str:
    """Some chat templates open the <think> tag themselves, so that the answer only closes it."""
    text = _THOUGHTS.sub("", text)
    if not any("</think>" in row_text for row_text in row_texts):
        text = text.rpartition("</think>")[2]
    return text.strip()


def json_member(text: str, name: str, row_texts: Iterable[str]) -> Any | None:
    """The value under `name` in the answer's JSON, which may stand in a code fence or in prose. None if there is none.

    An object that the model only quotes from the row is not its answer.
    """
    values = [
        member
        for written, parsed in _objects(text)
        if written == text or not any(written in row_text for row_text in row_texts)
        for key, member in parsed.items()
        if key.lower() == name
    ]
    if any(value != values[0] for value in values):
        raise UnusableAnswerError(f"gives several different values for {name}")
    return values[0] if values else None


def _objects(text: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each outermost JSON object, as it is written and as it is parsed."""
    end = 0
    while opening := _OBJECT_START.search(text, end):
        try:
            parsed, end = _DECODER.raw_decode(text, opening.start())
        except (ValueError, RecursionError):
            raise UnusableAnswerError("holds JSON that is broken or cut off") from None
        yield text[opening.start() : end], parsed


def whole_text(value: Any, name: str) -> str:
    """The value, if it is a string that a table can store. JSON can also spell half of a character."""
    if not isinstance(value, str) or re.search(r"[\ud800-\udfff]", value):
        raise UnusableAnswerError(f"has a {name} that is not text")
    return value
