"""A prompt, and how a row's texts get into it."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

from qe_ray.errors import UserError
from qe_ray.tables.languages import parse_language
from qe_ray.tables.locations import Location

Row = Mapping[str, str]

_PLACEHOLDER = re.compile(r"\{(\w+)\}")  # the braces of a JSON example do not match
_TEXTS = {"source": "src_text", "translation": "tgt_text", "reference": "ref_text"}
_LANGUAGES = {"source_language": "src_lang", "target_language": "tgt_lang"}
_FIELDS = _TEXTS | _LANGUAGES | {"errors": "errors"}
_MOST_BYTES = 1_000_000


@dataclass(frozen=True)
class Prompt:
    """Text with placeholders such as {translation}."""

    template: str

    @classmethod
    def read(cls, name: str | os.PathLike[str], allowed_fields: tuple[str, ...]) -> Prompt:
        file = Location.of(name)
        with file.open() as binary:
            content = binary.read(_MOST_BYTES + 1)
        if len(content) > _MOST_BYTES:
            raise UserError(f"{file} is over 1 MB. Check that it is the prompt.")
        try:
            lines = content.decode("utf-8-sig").splitlines()
        except UnicodeDecodeError as error:
            raise UserError(f"{file} is not UTF-8 text. Save the prompt as UTF-8.") from error
        allowed = [placeholder for placeholder, field in _FIELDS.items() if field in allowed_fields]
        for number, line in enumerate(lines, 1):
            if unknown := [each for each in _PLACEHOLDER.findall(line) if each not in allowed]:
                choices = ", ".join(f"{{{each}}}" for each in allowed)
                raise UserError(f"{file}, line {number}: {{{unknown[0]}}} is not a placeholder. Use one of: {choices}.")
        prompt = cls("\n".join(lines).strip())
        if "tgt_text" not in prompt.fields:
            raise UserError(f"{file} would not show the model the translation. Add {{translation}} where it belongs.")
        return prompt

    @property
    def fields(self) -> set[str]:
        return {_FIELDS[placeholder] for placeholder in _PLACEHOLDER.findall(self.template)}

    def without_reference(self) -> Prompt:
        return Prompt("\n".join(line for line in self.template.split("\n") if "{reference}" not in line))

    def filled(self, row: Row) -> str:
        """In one pass, and with each text as a JSON string, so that no text can pass for a part of the prompt."""

        def value(placeholder: re.Match[str]) -> str:
            text = row[_FIELDS[placeholder[1]]]
            if placeholder[1] in _LANGUAGES:
                return _language_name(text)
            return quoted(text) if placeholder[1] in _TEXTS else text

        return _PLACEHOLDER.sub(value, self.template)


def quoted(value: object) -> str:
    """As JSON on one line. A server reads tokens such as <|im_end|> in plain text, and would end the message there."""
    text = json.dumps(value, ensure_ascii=False)
    return re.sub(
        r"<(?=[|｜]|/?s>|(?:start|end)_of_turn>)|\[(?=/?INST\])|[\x85\u2028\u2029]",
        lambda character: f"\\u{ord(character[0]):04x}",
        text,
    )


@lru_cache(maxsize=4096)
def _language_name(spelling: str) -> str:
    import langcodes

    if not spelling.strip():
        return "an unnamed language"
    language = parse_language(spelling)
    if language is None or not langcodes.tag_is_valid(language.tag):
        return quoted(spelling)
    return langcodes.Language.get(language.tag).display_name()
