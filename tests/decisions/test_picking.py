import csv
import gzip
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import qe_ray
from qe_ray import UserError
from qe_ray.tables.columns import with_columns
from tests.decisions.test_comparison import UNEVEN

GERMAN, SPANISH = "Unser Zug hatte wieder Verspätung.", "Nuestro tren volvió a llegar tarde."
THANKS, MORNING = "Thank you.", "Good morning."


def picked(table, **options):
    return qe_ray.rerank(table, **options)["tgt_text"].to_pylist()


def candidates(sources, **columns):
    """Later rows score higher, and a translation is its row's number."""
    rows = range(len(sources))
    return {"src_text": sources, "tgt_text": list(map(str, rows)), "qe_score": list(rows)} | columns


@pytest.mark.parametrize(
    ("flag", "text"), [("copy", "Our train was late again"), ("wrong_language", SPANISH), ("empty", "")]
)
def test_a_faulty_candidate_wins_only_if_its_flag_is_allowed(flag, text):
    table = {"src": ["Our train was late again."] * 3, "mt": [text, GERMAN, text], "qe_score": [0.9, 0.6, 0.8]}
    assert picked(table, tgt_lang="de") == [GERMAN]
    assert picked(table, tgt_lang="de", allow=[flag]) == [text]


def test_varieties_of_a_language_do_not_compete():
    table = candidates(["Bus"] * 6, tgt_lang=["zh", "zh-TW", "pt", "pt-PT", "de", "de-CH"], doc_id=[1] * 6)
    assert picked(table) == list("012345")


@pytest.mark.parametrize(
    ("sources", "ids"),
    [
        ([THANKS, THANKS, MORNING, MORNING, THANKS, THANKS], [0, 0, 1, 1, 2, 2]),
        ([THANKS, THANKS, THANKS, THANKS, THANKS, MORNING], [0, 0, 1, 1, 1, 2]),
        ([THANKS, MORNING, THANKS, THANKS, MORNING, THANKS], [0, 1, 2, 0, 1, 2]),
    ],
)
def test_a_repeated_source_is_refused_with_the_column_that_tells_it_apart(sources, ids):
    table = candidates(sources, id=ids)
    with pytest.raises(UserError, match="--column doc_id=id"):
        picked(table)
    assert len(picked(table, columns={"doc_id": "id"})) == 3


@pytest.mark.parametrize("sources", ["aabbaa", "aaabbaa", "abaaba", "aabbbbccdd"])
def test_a_repeated_source_is_refused_where_no_column_tells(sources):
    with pytest.raises(UserError, match="Add a doc_id column"):
        picked(candidates(list(sources)))


@pytest.mark.parametrize("sources", ["aabbb", "aabbbb", "abab", "aabbaabb", "ababcab", "a"])
def test_ordinary_lists_of_candidates_pass(sources):
    table = candidates(list(sources), id=range(len(sources)))
    assert picked(table) == [str(sources.rindex(source)) for source in dict.fromkeys(sources)]


@pytest.mark.parametrize("document", [{}, {"doc_id": ["talk"] * 8}])
def test_systems_tell_a_repeated_source_apart(document):
    table = candidates([THANKS, MORNING, THANKS, "Bye."] * 2, tgt_system=list("aaaabbbb"), **document)
    assert picked(table) == list("4567")


@pytest.mark.parametrize(
    "respelled", ["It\u2019s a café \u2013 mine.", "It`s a cafe\u0301 -- mine.", "\ufeff It's\xa0a café - mine.\r"]
)
def test_typography_does_not_split_a_numbered_segment(respelled):
    sources = ["It's a café - mine.", respelled, THANKS, THANKS, MORNING, MORNING]
    assert picked(candidates(sources, doc_id=[1, 1, 2, 2, 2, 2])) == list("135")


def test_a_numbered_segment_with_two_texts_is_refused():
    table = candidates([THANKS, THANKS, "Yes.", "Yes"], doc_id=[1, 1, 2, 2], tgt_system=list("abab"))
    with pytest.raises(UserError, match=r"row 4: src_text differs .* doc_id 2"):
        picked(table)


@pytest.mark.parametrize("sources", [["Yes.", "Yes!"], ["-5", "5"], ["It's me.", "It\u2019s me.", THANKS]])
def test_similar_segments_of_a_document_stay_apart(sources):
    assert len(picked(candidates(sources, doc_id=["talk"] * len(sources)))) == len(sources)


def test_samples_of_one_system_compete():
    assert picked(candidates(list("abcdd"), tgt_system=["model"] * 5)) == list("0124")


def test_the_best_single_system_follows_the_direction_of_the_human_scores(cli, rated, tmp_path):
    penalties = with_columns(rated, {"score": 100 - rated["score"].to_numpy()})
    qe_ray.filter(penalties, table := tmp_path / "rows.parquet", top=1, lower_is_better="score")
    errors = cli("rerank", table, "--lower-is-better", "score", "-o", tmp_path / "best.txt")[2]
    by_system = penalties.to_pandas().query("tgt_lang == 'de'").groupby("tgt_system")["score"].mean()
    assert f"{by_system.min():.2f} for the best single system ({by_system.idxmin()})" in errors


def test_a_calibration_picks_by_its_combination(cli, rated, tmp_path):
    errors = 100 - rated["score"].to_numpy() + np.random.default_rng(0).normal(0, 0.5, len(rated))
    pq.write_table(with_columns(rated, {"errors": errors}), table := tmp_path / "rows.parquet")
    calibration, best = tmp_path / "calibration.json", tmp_path / "best.parquet"
    qe_ray.calibrate(table, metric=["qe_score", "errors"], lower_is_better="errors").save(calibration)
    assert cli("rerank", table, "--calibration", calibration, "-o", best)[0] == 0
    possible = rated.to_pandas().groupby(["tgt_lang", "doc_id"])["score"].max().mean()
    by_one_metric, by_both = (picks["score"].to_numpy().mean() for picks in (qe_ray.rerank(table), pq.read_table(best)))
    assert by_one_metric + 1 < by_both == pytest.approx(possible, abs=0.5)
    assert cli("rerank", table, "--calibration", "paper", "-o", best)[0] == 2
    assert cli("rerank", table, "-m", "qe_score", "errors", "-o", best)[0] == 2


def test_a_table_without_any_score_is_refused():
    with pytest.raises(UserError, match="Score it first"):
        picked(candidates(list("aab"), qe_score=[None] * 3))


CANDIDATES = pa.table(
    {
        "src_text": ["two", "one", "two", "one", "two", "three", "one"],
        "tgt_text": ["two", "=eins", "zwei\nZeilen", " ", "zwo", "", "ein"],
        "qe_score": [0.99, 0.7, 0.5, 0.9, 0.5, 0.4, None],
    }
)


def test_rerank_prefers_sound_candidates_and_keeps_source_order(tmp_path):
    assert qe_ray.rerank(CANDIDATES, tmp_path / "best.txt")["tgt_text"].to_pylist() == ["zwei\nZeilen", "=eins", ""]
    assert (tmp_path / "best.txt").read_text() == "zwei Zeilen\n=eins\n\n"


def test_written_tables_keep_text_as_text(tmp_path):
    picks = qe_ray.rerank(CANDIDATES, tmp_path / "best.jsonl.gz").to_pylist()
    assert [
        json.loads(line) for line in gzip.decompress((tmp_path / "best.jsonl.gz").read_bytes()).splitlines()
    ] == picks
    qe_ray.rerank(CANDIDATES, tmp_path / "best.csv")
    with (tmp_path / "best.csv").open(newline="") as file:
        assert [row["tgt_text"] for row in csv.DictReader(file)] == ["zwei\nZeilen", "'=eins", ""]
    with pytest.raises(UserError, match="cannot hold the tab or line break"):
        qe_ray.rerank(CANDIDATES, tmp_path / "best.tsv")
    assert not (tmp_path / "best.tsv").exists()


def test_rerank_reports_human_scores(cli, rated, rated_file, tmp_path):
    _, _, errors = cli("rerank", rated_file, "-o", tmp_path / "best.parquet")
    german = rated.to_pandas().query("tgt_lang == 'de'")
    picks = german.loc[german.groupby("doc_id")["qe_score"].idxmax(), "score"].mean()
    best = german.groupby("tgt_system")["score"].mean().max()
    assert f"en-de: mean human score {picks:.2f} for 120 picks, {best:.2f} for the best" in errors


def test_no_system_gains_by_leaving_out_hard_sources(cli, tmp_path):
    pq.write_table(UNEVEN, table := tmp_path / "uneven.parquet")
    assert (
        "46.67 for 3 picks, 46.67 for the best single system (whole)"
        in cli("rerank", table, "-o", tmp_path / "r.csv")[2]
    )


def test_the_direction_is_checked_with_a_calibration_too(rated):
    calibration = qe_ray.calibrate(rated)
    penalties = with_columns(rated, {"score": -rated["score"].to_numpy()})
    with pytest.raises(UserError, match="runs against the human scores"):
        qe_ray.rerank(penalties, calibration=calibration)
    picks = qe_ray.rerank(penalties, calibration=calibration, lower_is_better="score")
    assert picks["tgt_text"] == qe_ray.rerank(rated, calibration=calibration)["tgt_text"]
