import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sacrebleu.metrics.helpers import extract_all_char_ngrams

from qe_ray.calibration.agreement import agreement


def by_comparing_every_two(texts):
    """From sacrebleu's character n-grams."""
    ngrams, result = [extract_all_char_ngrams(text, 6) for text in texts], []
    for index, ours in enumerate(ngrams):
        rivals = ngrams[:index] + ngrams[index + 1 :]
        counts = [((a & b).total(), a.total(), b.total()) for rival in rivals for a, b in zip(ours, rival, strict=True)]
        precision, recall = np.mean([[both / max(a, 1), both / max(b, 1)] for both, a, b in counts or [(0, 0, 0)]], 0)
        result.append(2 * precision * recall / (precision + recall or 1))
    return result


@given(st.lists(st.text("ab \n\u3000猫😀", max_size=20), min_size=1, max_size=5))
def test_agreement_is_that_of_every_two_texts(texts):
    agreements = agreement(pl.Series(texts), np.zeros(len(texts), int))
    assert agreements == pytest.approx(by_comparing_every_two(texts), abs=1e-9)


def test_a_large_table_with_interleaved_sources():
    generator = np.random.default_rng(0)
    texts = ["".join(generator.choice(list("abcd ü"), generator.integers(200))) for _ in range(1000)]
    agreements = agreement(pl.Series(texts), np.arange(1000) % 200)
    for rows in (slice(source, None, 200) for source in (0, 63, 64, 199)):
        assert agreements[rows] == pytest.approx(by_comparing_every_two(texts[rows]), abs=1e-9)
