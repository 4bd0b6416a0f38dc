import json

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import qe_ray
from qe_ray import UserError
from qe_ray.evaluation.words import segment_measures


def spans(*offsets):
    return [{"start": start, "end": end} for start, end in offsets]


def weighted(*weights):
    """For the words of "ab cdef g hij"."""
    offsets = spans((0, 2), (3, 7), (8, 9), (10, 13))
    return [span | {"weight": weight} for span, weight in zip(offsets, weights, strict=True)]


# The expected values below were worked out on paper from these four rows.
ROWS = [
    {"human_spans": spans((1, 2)), "word_scores": weighted(0.9, 0.1, 0.2, 0.3), "error_spans": spans((0, 2), (1, 2))},
    {
        "human_spans": spans((3, 9)),
        "word_scores": weighted(0.5, 0.9, 0.1, 0.2),
        "error_spans": spans((5, 8), (None, None)),
    },
    {"human_spans": [], "word_scores": weighted(0.1, 0.2, 0.3, 0.4), "error_spans": spans((10, 99))},
    {"human_spans": None, "word_scores": weighted(0.1, 0.2, 0.3, 0.4), "error_spans": spans((0, 13))},
]
ROWS = [row | {"tgt_text": "ab cdef g hij"} for row in ROWS]


def measured(table, **options):
    return {row["metric"]: row for row in qe_ray.evaluate(table, **options).to_pylist() if row["pair"] == "average"}


@given(
    st.lists(st.tuples(st.integers(0, 3), st.booleans()), min_size=2).filter(
        lambda words: len({w[1] for w in words}) == 2
    )
)
def test_auc_is_scipys_u_statistic(words):
    weights, wrong = (np.array(column) for column in zip(*words, strict=True))
    expected = stats.mannwhitneyu(weights[wrong], weights[~wrong]).statistic / (wrong.sum() * (~wrong).sum())
    assert segment_measures(np.zeros(len(words), int), weights, wrong)["auc"].item() == pytest.approx(expected)


def test_tied_words_share_the_top_places():
    # K is 2. The first word takes one place, and three tied words, of which one is wrong, share the other.
    wrong = np.array([True, False, True, False, False])
    measures = segment_measures(np.zeros(5, int), np.array([9.0, 5, 5, 5, 1]), wrong)
    assert measures["recall_at_k"].item() == pytest.approx((1 + 1 / 3) / 2)


def test_word_scores_beside_their_baselines():
    row = measured(ROWS)["word_scores"]
    assert row == measured(ROWS, metric="word_scores")["word_scores"]
    assert row["rows"] == 2
    assert [row["auc"], row["auc_chance"], row["auc_long_words"]] == pytest.approx([0.75, 0.5, (1 / 3 + 0.5) / 2])
    assert [row["recall_at_k"], row["recall_at_k_chance"], row["recall_at_k_long_words"]] == [0.75, 0.375, 0.25]


def test_error_spans_beside_their_baselines(caplog):
    caplog.set_level("INFO", "qe_ray")
    row = measured(ROWS)["error_spans"]
    # Of 39 rated characters the model marks 8 and the humans 7, and 4 are the same. A third of "cdef" is wrong.
    assert row["rows"] == 3
    assert row["char_f1"] == pytest.approx(2 * 4 / 15)
    assert row["char_f1_chance"] == pytest.approx(2 * (8 * 7 / 39) / 15)
    assert row["char_f1_long_words"] == pytest.approx(2 * (8 / 3) / 15)
    assert "Left out 1 span of error_spans without offsets" in caplog.text


def test_a_vowel_sign_does_not_end_a_long_word():
    # Hindi for "books", of seven characters, is longer than "table". Cut at its vowel signs, it would be shorter.
    row = {"tgt_text": "किताबें table", "human_spans": spans((0, 7)), "error_spans": spans((0, 7))}
    assert measured([row])["error_spans"]["char_f1_long_words"] == 1


def test_words_are_measured_along_with_scores_and_from_csv(cli, tmp_path):
    rows = [
        row | {"score": index, "judge": index, "judge_error_spans": row["human_spans"]}
        for index, row in enumerate(ROWS)
    ]
    as_text = [{key: json.dumps(cell) if isinstance(cell, list) else cell for key, cell in row.items()} for row in rows]
    pa.Table.from_pylist(as_text).to_pandas().to_csv(file := tmp_path / "rows.csv", index=False)
    measures = measured(file, metric="judge")
    assert measures == measured(rows, metric="judge")
    assert measures["judge"]["spearman"] == pytest.approx(1)
    assert measures["judge_error_spans"]["char_f1"] == 1
    assert "(long words)" in cli("evaluate", file, "-m", "judge")[1]


def test_spans_of_another_shape_are_named():
    with pytest.raises(UserError, match="error_spans is not measured"):
        qe_ray.evaluate([{"tgt_text": "ab", "human_spans": spans((0, 1)), "error_spans": "wrong word"}])


def test_spans_do_not_hide_a_missing_score():
    rows = [row | {"score": index, "qe_score": index or None} for index, row in enumerate(ROWS)]
    with pytest.raises(UserError, match="has no qe_score"):
        qe_ray.evaluate(rows)
