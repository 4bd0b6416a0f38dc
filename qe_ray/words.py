"""What counts as a word, for explanations, their baselines and the reports alike."""

import re
import unicodedata

# Thai and Lao, Burmese, Khmer, then Chinese and Japanese with their punctuation and the rarer characters.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3001-\u30ff\u3400-\u9fff\uf900-\ufaff\uff00-\uff9f"
_UNSPACED += "\U00020000-\U000323af"
_MARKS = "".join(chr(code) for code in range(0x0E00, 0x3100) if unicodedata.category(chr(code)).startswith("M"))

# What stands between spaces. In a script without spaces, a character with its combining marks.
WORD = re.compile(rf"[{_UNSPACED}][{_MARKS}]*|[^\s{_UNSPACED}]+")
