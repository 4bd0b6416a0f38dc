"""The expected numbers come from a plain dictionary, and the ranks from SciPy."""

import numpy as np
import polars as pl
import pyarrow as pa
import pytest

from qe_ray.tables.labels import Labels, numbered
from qe_ray.tables.numbers import average_ranks


@pytest.mark.parametrize("pairs", [1, 3])
def test_rows_are_numbered_in_order_of_first_appearance(pairs):
    generator = np.random.default_rng(0)
    codes, ids = generator.integers(pairs, size=300) + 5, generator.choice(list("abcd"), 300).tolist()
    texts = generator.choice(["", "x", "y", None], 300).tolist()
    seen = {}
    expected = [seen.setdefault(row, len(seen)) for row in zip(codes, ids, (text or "" for text in texts), strict=True)]
    in_chunks = pa.chunked_array([texts[:2], [], texts[2:]], pa.string())
    assert numbered(codes, pl.Series(ids), in_chunks).tolist() == expected


def test_a_table_without_rows_has_no_labels():
    assert Labels.of(pl.Series([])).names == []
    assert numbered(np.zeros(0, int), pa.chunked_array([], pa.string())).tolist() == []


def test_equal_values_share_the_mean_of_their_ranks():
    stats = pytest.importorskip("scipy.stats")
    values = np.random.default_rng(0).normal(size=200).round(1)
    assert average_ranks(values).tolist() == stats.rankdata(values).tolist()
