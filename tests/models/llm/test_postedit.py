import json

import pyarrow as pa
import pytest

import qe_ray
from benchmarks.mock_llm import completion, failure
from qe_ray import UserError
from tests.helpers import Length

# Length scores a row by its characters, and lower is better, so that rows over 12 characters are the weak ones.
ROWS = [
    {"src_text": "Thank you.", "tgt_text": "Danke danke danke."},
    {"src_text": "Good day.", "tgt_text": "Guten Tag."},
    {"src_text": "Thank you.", "tgt_text": "Danke."},
    {"src_text": "See you soon.", "tgt_text": "Bis sehr bald."},
    {"src_text": "Good night.", "tgt_text": "Eine gute Nacht."},
]
CORRECTIONS = {
    "Danke danke danke.": "Danke sehr.",
    "Bis sehr bald.": "Bis bald, bis sehr bald.",
    "Eine gute Nacht.": "Eine gute Nacht.",
}


def correct(request):
    return completion({"translation": CORRECTIONS.get(request.translation, "Besser.")})


def edited(server, rows, **options):
    options = {"below": 0.5, "model": "m", "llm_url": server.url} | options
    return qe_ray.postedit(pa.Table.from_pylist(rows), **options).to_pylist()


@pytest.mark.parametrize(
    ("suffix", "labels"), [("parquet", {}), ("csv", {"tgt_system": "a"}), ("jsonl", {"doc_id": "talk"})]
)
def test_score_and_rerank_keep_the_better_text_on_each_line(serve, cli, tmp_path, suffix, labels):
    server, output = serve(correct), tmp_path / "edited" / f"rows.{suffix}"
    qe_ray.score(pa.Table.from_pylist([row | labels for row in ROWS]), tmp_path / "first", model=Length())
    command = ["postedit", tmp_path / "first" / "scores.parquet", "--below", 12, "--model", "m"]
    command += ["--llm-url", server.url, "-o", output]
    code, _, errors = cli(*command)
    assert code == 0 and "Sending 3 requests" in errors and "Added 2 corrections" in errors
    assert cli(*command)[0] == 0 and len(server.requests) == 3

    assert cli("score", output.parent, "--model", "tests.helpers:Length", "-o", tmp_path / "second")[0] == 0
    assert cli("rerank", tmp_path / "second" / "scores.parquet", "-o", tmp_path / "best.txt")[0] == 0
    best = ["Danke sehr.", "Guten Tag.", "Danke.", "Bis sehr bald.", "Eine gute Nacht."]
    assert (tmp_path / "best.txt").read_text().splitlines() == best


def test_a_correction_keeps_what_is_true_of_the_source_and_no_score(serve):
    source = {"doc_id": "7", "src_text": "Good day.", "ref_text": "Guten Tag.", "domain": "talk", "seconds": 1.5}
    rows = [
        source | {"tgt_system": "a", "tgt_text": "Gut Tag.", "kiwi": 0.2, "bleu": 10, "score": 50.0},
        source | {"tgt_system": "b", "tgt_text": "Tag.", "kiwi": 0.5, "bleu": 20, "score": 50.0},
    ]
    correction = source | {"tgt_system": "a+postedit", "tgt_text": "Besser.", "kiwi": None, "bleu": None, "score": None}
    assert edited(serve(correct), rows, metric="kiwi") == [rows[0], correction, rows[1]]

    alone = edited(serve(correct), [rows[0] | {"comet": 0.3}], metric="kiwi")
    assert (alone[1]["comet"], alone[1]["domain"]) == (None, "talk")


@pytest.mark.parametrize("is_signed", [True, False])
def test_human_labels_in_mqm_score_survive(serve, is_signed):
    table = pa.Table.from_pylist([ROWS[0] | {"mqm_score": -5}])
    table = qe_ray.score(table, model=Length()) if is_signed else table.append_column("qe_score", [[1.0]])
    rows = qe_ray.postedit(table, below=12, model="m", llm_url=serve(correct).url)
    assert rows["mqm_score"].to_pylist() == [-5, None]
    assert "qe_score" not in rows.column_names


def test_two_rows_with_one_correction_add_one_candidate(serve):
    rows = [{"src_text": "Good day.", "tgt_text": text, "qe_score": 0.1} for text in ("Gut Tag.", "Tag.")]
    assert [row["tgt_text"] for row in edited(serve(correct), rows)] == ["Gut Tag.", "Besser.", "Tag."]


@pytest.mark.parametrize("written", [list, json.dumps])
def test_the_model_is_shown_the_error_spans(serve, written):
    server = serve(correct)
    spans = [{"start": 0, "end": 3, "severity": "major"}]
    edited(server, [{"src_text": "Good day.", "tgt_text": "Gut Tag.", "qe_score": 0.1, "error_spans": written(spans)}])
    assert '[{"text": "Gut", "severity": "major"}]' in server.requests[0].prompt


@pytest.mark.parametrize(
    ("response", "added"),
    [
        (completion("Guten Tag.\n"), ["Guten Tag."]),
        (completion("Here you are:\nGuten Tag."), []),
        (completion({"translation": " "}), []),
        (completion({"text": "Guten Tag."}), []),
        (completion("Guten", "length"), []),
    ],
)
def test_an_unusable_answer_adds_no_candidate(serve, response, added):
    rows = [{"src_text": "Good day.", "tgt_text": "Gut Tag.", "qe_score": 0.1}]
    assert [row["tgt_text"] for row in edited(serve(response), rows)] == ["Gut Tag.", *added]


def test_nothing_is_sent_without_need_or_in_vain(serve, tmp_path):
    server = serve(correct)
    rows = [ROWS[0] | {"qe_score": 0.9}, ROWS[1] | {"qe_score": None}]
    assert len(edited(server, rows)) == 2
    with pytest.raises(UserError, match="would lack the sources"):
        edited(server, rows, below=1, output=tmp_path / "edited.txt")
    with pytest.raises(UserError, match="is a judge"):
        edited(server, rows, below=1, model="mqm:m")
    assert not server.requests


def test_a_call_without_an_output_keeps_its_answers_when_it_fails(serve):
    rows = [row | {"qe_score": 0.1} for row in ROWS[3:]]
    answer = completion({"translation": "Besser."})
    server = serve(answer, failure(402), answer)
    with pytest.raises(UserError, match="out of credit"):
        edited(server, rows, llm_concurrency=1)
    assert len(edited(server, rows, llm_concurrency=1)) == 4
    assert len(server.requests) == 3
