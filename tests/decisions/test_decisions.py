import csv
import gzip
import json

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import qe_ray
from benchmarks.stand_ins import build_plain
from qe_ray import UserError
from qe_ray.tables.columns import with_columns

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


def test_mbr_averages_over_the_other_candidates(cli, small_encoder, model, tmp_path):
    folder = build_plain(tmp_path, small_encoder, "comet-da")
    candidates = ["ein Haus", "das Haus", "ein Haus", "eine Maus"]
    table = {"src": ["a house"] * 4 + ["alone"], "mt": [*candidates, "allein"]}
    scorer = qe_ray.Scorer(folder)
    expected = [
        scorer.score(["a house"] * 3, [own] * 3, np.delete(candidates, at)).mean() for at, own in enumerate(candidates)
    ]
    found = qe_ray.mbr(table, model=folder)
    assert found["tgt_text"].to_pylist() == [candidates[np.argmax(expected)], "allein"]
    assert found["mbr_score"][0].as_py() == pytest.approx(max(expected), abs=1e-5)
    with pytest.raises(UserError, match="reference-based"):
        qe_ray.mbr(table, model=model)

    (sources := tmp_path / "src.en").write_text("a house\na house\n")
    (samples := tmp_path / "samples.de").write_text("\n".join([*candidates, "a house", "A house.", "a house", "Haus"]))
    aligned = [tmp_path / "best.en", tmp_path / "best.de"]
    assert cli("mbr", "-s", sources, "-t", samples, "--num_samples", 4, "--model", folder, "-o", *aligned)[0] == 0
    assert [file.read_text() for file in aligned] == [
        "a house\na house\n",
        f"{candidates[np.argmax(expected)]}\nHaus\n",
    ]


# `partial` has only the easy source, where it is the worse of the two.
UNEVEN = pa.table(
    {
        "doc_id": [1, 2, 3, 1],
        "tgt_system": ["whole", "whole", "whole", "partial"],
        "qe_score": [0.9, 0.2, 0.3, 0.8],
        "score": [90.0, 20, 30, 80],
    }
)


def test_no_system_gains_by_leaving_out_hard_sources(cli, tmp_path):
    pq.write_table(UNEVEN, table := tmp_path / "uneven.parquet")
    assert (
        "46.67 for 3 picks, 46.67 for the best single system (whole)"
        in cli("rerank", table, "-o", tmp_path / "r.csv")[2]
    )


def test_unscored_rows_are_passed_over(rated):
    scores = rated["qe_score"].to_pylist()
    gapped = with_columns(rated, {"qe_score": [None, *scores[1:]]})
    calibration = qe_ray.calibrate(rated)
    lows = [qe_ray.intervals(table, calibration)["human_low"].to_pylist() for table in (gapped, rated)]
    assert lows[0] == [None, *lows[1][1:]]


def test_intervals_refuse_what_would_mislead(rated, tmp_path):
    table = with_columns(rated, {"other": pc.add(rated["qe_score"], -0.3)})
    qe_ray.calibrate(table, metric="other").save(calibration := tmp_path / "c.json")
    with pytest.raises(UserError, match="fitted to the column other"):
        qe_ray.intervals(table, calibration)
    with pytest.raises(UserError, match="without their intervals"):
        qe_ray.intervals(table, calibration, tmp_path / "out.txt", metric="other")
    with pytest.raises(UserError, match="--src-lang and --tgt-lang"):
        qe_ray.intervals(table.drop_columns(["src_lang", "tgt_lang"]), calibration, metric="other")
    close = {"src_lang": ["en"] * 2, "tgt_lang": ["de"] * 2, "other": [0.5, 0.501]}
    assert len(qe_ray.intervals(close, calibration, metric="other")) == 2
