import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import qe_ray
from qe_ray import Scorer, UserError
from qe_ray.tables.parquet import stored_signatures
from tests.helpers import Length


@pytest.fixture(scope="module")
def scorer(model):
    return Scorer(model, device="cpu")


@pytest.fixture(scope="module")
def scored(model, sample, tmp_path_factory):
    folder = tmp_path_factory.mktemp("explain") / "scored"
    qe_ray.score(sample / "dev.jsonl", folder, model=model)
    return folder


def weights(table):
    return [words and [word["weight"] for word in words] for words in table["word_scores"].to_pylist()]


def test_worst_rows_are_explained_by_the_model_that_scored_them(cli, scored, scorer, tmp_path):
    code, output, errors = cli("explain", scored, "--worst", 5, "-o", tmp_path / "out.parquet")
    assert (code, output) == (0, ""), errors
    table, every = pq.read_table(tmp_path / "out.parquet"), weights(qe_ray.explain(scored, model=scorer))
    worst = sorted(np.argsort(table["qe_score"].to_numpy(), kind="stable")[:5])
    assert np.flatnonzero(table["word_scores"].is_valid()).tolist() == worst
    assert all(weights(table)[row] == pytest.approx(every[row], abs=1e-5) for row in worst)
    assert table.drop_columns("word_scores").equals(pq.read_table(scored / "scores.parquet"))
    assert stored_signatures(table.schema, "") == {"qe_score": scorer.signature}


def test_worst_follows_the_direction_and_passes_over_unscored_rows(scorer):
    rows = {"src_text": ["a", "b", "c"], "tgt_text": ["x y", "y z", "z x"], "errors": [1.0, None, 9.0]}
    for lower, expected in (("errors", [False, False, True]), ((), [True, False, False])):
        table = qe_ray.explain(rows, model=scorer, worst=1, metric="errors", lower_is_better=lower)
        assert table["word_scores"].is_valid().to_pylist() == expected


@pytest.mark.parametrize("family", ["cometkiwi", "comet-qe"])
def test_empty_and_long_texts(small_encoder, tmp_path, caplog, family):
    from benchmarks.stand_ins import build_plain

    caplog.set_level("INFO")
    rows = {"src_text": ["a", None, "a", "a", "a"], "tgt_text": ["", "ab c", None, "abc " * 300, "ab <pad> c"]}
    words = qe_ray.explain(rows, model=build_plain(tmp_path, small_encoder, family))["word_scores"].to_pylist()
    assert [len(row) for row in words[:3]] == [0, 2, 0]
    assert 100 < len(words[3]) < 300 and words[4][-1]["start"] == 9
    assert "only the start of 1 long row" in caplog.text


def test_fit_finds_the_head_that_the_spans_follow(cli, model, scorer, dev_rows, tmp_path):
    """Each row's marked word is the one that head 2.3 weighs most."""
    followed = qe_ray.explain(pa.Table.from_pylist(dev_rows), model=scorer, layers="2.3")
    spans = [[max(words, key=lambda word: word["weight"])] for words in followed["word_scores"].to_pylist()]
    rated = tmp_path / "rated.jsonl"
    rated.write_text("".join(json.dumps(r | {"human_spans": s}) + "\n" for r, s in zip(dev_rows, spans, strict=True)))
    code, _, errors = cli("explain", rated, "--model", model, "--fit", rated, "-o", tmp_path / "out.parquet")
    assert code == 0 and "AUC on those rows: 1.000" in errors and "--layers 2.3\n" in errors
    np.testing.assert_allclose(
        np.concatenate(weights(pq.read_table(tmp_path / "out.parquet"))), np.concatenate(weights(followed)), atol=1e-6
    )


def test_a_table_cannot_name_a_class_to_import(sample, tmp_path):
    qe_ray.score(sample / "dev.jsonl", tmp_path, model="tests.helpers:Length")
    with pytest.raises(UserError, match="Name the model to explain with"):
        qe_ray.explain(tmp_path)


ROW = {"src_text": ["a b"], "tgt_text": ["c d"]}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"worst": 0}, "at least 1"),
        ({"worst": 1}, "qe_score"),
        ({"layers": 9}, "a layer from 1 to 3, or a head from 1.1 to 3.4"),
        ({"layers": 1, "fit": ROW}, "Give one of the two"),
        ({"fit": ROW}, "human_spans"),
        ({"fit": ROW | {"human_spans": [[]]}}, "with a start and an end"),
        ({"fit": ROW | {"human_spans": [[{"start": 0, "end": 3}]]}}, "both marked and unmarked"),
        ({"model": Length()}, "cannot explain"),
    ],
)
def test_refusals(scorer, options, message):
    with pytest.raises(UserError, match=message):
        qe_ray.explain(ROW, **{"model": scorer} | options)
