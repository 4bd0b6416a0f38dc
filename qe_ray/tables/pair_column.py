"""A column such as `lp`, which names both languages of a row."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from qe_ray.errors import UserError
from qe_ray.tables.columns import TEXT, Where, as_text

_SEPARATOR = re.compile(r"\s*(?:-+>|=>|→|>|–|/|:|\|)\s*|\s+(?:to\s+|-\s+)?|(?<=[a-z])2(?=[a-z])")
_TAG = r"[a-z]{2,3}(?:[-_][A-Za-z][a-z]{3})?(?:[-_](?:[A-Z]{2}|\d{3}))?"  # language, script, region
_TWO_TAGS = re.compile(f"({_TAG})[-_]({_TAG})")
_NUMBER = re.compile(r"[-+−]?[\d.,]+(e[-+]?\d+)?|nan|-?inf", re.IGNORECASE)


def split_pair(pair: str) -> tuple[str, str] | None:
    """`en` and `zh_CN` for `en-zh_CN`. None unless it is clear where the first language ends."""
    if match := _TWO_TAGS.fullmatch(pair) or re.fullmatch(r"([a-z]{2})([a-z]{2})", pair):
        return match[1], match[2]
    if re.fullmatch(_TAG, pair):  # one language, such as pt-BR
        return None
    for sides in (_SEPARATOR.split(pair), pair.split("-"), pair.split("_")):
        if len(sides) == 2 and all(re.fullmatch(r"[A-Za-z]{2,}([-_]\w+)*", side) for side in sides):
            return sides[0], sides[1]
    return None


def languages_of_pairs(column: pa.ChunkedArray, name: str, where: Where) -> dict[str, pa.ChunkedArray]:
    """src_lang and tgt_lang, as they are spelled there. Nothing if the column holds numbers: log-probabilities."""
    texts = pc.utf8_trim_whitespace(as_text(column))
    pairs = [pair for pair in pc.unique(texts).to_pylist() if pair]
    if all(map(_NUMBER.fullmatch, pairs)):
        return {}
    sources, targets = [], []
    for pair in pairs:
        if not (sides := split_pair(pair)):
            raise UserError(
                f"{where(pc.index(texts, pair).as_py())}: {name} is {pair[:40]!r}, which is not a clear language pair. "
                "Write it like en-de or en-zh_CN, or rename the column if it means something else."
            )
        sources.append(sides[0])
        targets.append(sides[1])
    indices = pc.index_in(texts, pa.array(pairs, TEXT))
    return {
        "src_lang": pc.take(pa.array(sources, TEXT), indices),
        "tgt_lang": pc.take(pa.array(targets, TEXT), indices),
    }
