"""A text's words, and the tokens that make up each."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence

import numpy as np

# Thai and Lao, Burmese, Khmer, then Chinese and Japanese with their punctuation and the rarer characters.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3001-\u30ff\u3400-\u9fff\uf900-\ufaff\uff00-\uff9f"
_UNSPACED += "\U00020000-\U000323af"
_MARKS = "".join(chr(code) for code in range(0x0E00, 0x3100) if unicodedata.category(chr(code)).startswith("M"))
_WORD = re.compile(rf"[{_UNSPACED}][{_MARKS}]*|[^\s{_UNSPACED}]+")


def words_and_tokens(text: str, offsets: Sequence[tuple[int, int]] | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The (start, end) of each word that has a token, and a (words, tokens) mask of the tokens that overlap it.

    A word is what stands between spaces. In a script without spaces, it is a character with its combining marks.
    """
    words = np.array([word.span() for word in _WORD.finditer(text)], np.int32).reshape(-1, 2)
    starts, ends = np.reshape(offsets, (-1, 2)).T
    overlaps = np.minimum(words[:, 1:], ends) > np.maximum(words[:, :1], starts)
    has_token = overlaps.any(1)
    return words[has_token], overlaps[has_token]
