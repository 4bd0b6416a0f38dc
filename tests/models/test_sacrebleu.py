"""Every expected number comes from sacrebleu itself."""

import importlib.util
import json

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
import sacrebleu
from hypothesis import given
from hypothesis import strategies as st
from sacrebleu.significance import PairedTest

import qe_ray
from qe_ray import UserError
from qe_ray.decisions.system_scores import system_scores
from qe_ray.evaluation.corpus import corpus_p_values, corpus_score

ORACLES = {
    "bleu": lambda code, **more: sacrebleu.BLEU(trg_lang=code, **more),
    "chrf": lambda code, **_: sacrebleu.CHRF(),
}


@pytest.fixture(scope="module")
def corpus(sample):
    """The sample's first system of each language serves as the reference of the others."""
    rows = [json.loads(line) for line in (sample / "train.jsonl").read_text("utf-8").splitlines()]
    references = {(row["tgt_lang"], row["doc_id"]): row["tgt_text"] for row in reversed(rows)}
    return pa.Table.from_pylist([row | {"ref_text": references[row["tgt_lang"], row["doc_id"]]} for row in rows])


def scored(table, name):
    texts = (table[column] for column in ("src_text", "tgt_text", "ref_text"))
    prediction = qe_ray.Scorer(name).predict(*texts, tgt_lang=table["tgt_lang"])
    table = table.drop_columns("score").append_column(name, [prediction.scores])
    return table.append_column(f"{name}_ngram_counts", [prediction.extras["ngram_counts"]])


def texts_of(table, pair, system):
    rows = [row for row in table.to_pylist() if (row["tgt_lang"], row["tgt_system"]) == (pair[-2:], system)]
    return [row["tgt_text"] for row in rows], [[row["ref_text"] for row in rows]]


@pytest.mark.parametrize("name", ORACLES)
def test_rows_get_sentence_scores_and_systems_the_corpus_figure(corpus, name):
    table = scored(corpus, name)
    for row in table.to_pylist():
        oracle = ORACLES[name](row["tgt_lang"], effective_order=True)
        assert row[name] == oracle.sentence_score(row["tgt_text"], [row["ref_text"]]).score
    systems = qe_ray.compare(table, name).systems.to_pylist()
    assert {system["pair"] for system in systems} == {"en-de", "en-zh"}
    for system in systems:
        oracle = ORACLES[name](system["pair"][-2:])
        expected = oracle.corpus_score(*texts_of(table, system["pair"], system["system"])).score
        assert system["mean"] == pytest.approx(expected, abs=1e-9)
        assert system["low"] <= system["mean"] <= system["high"]
        in_pair = table.filter(pc.field("tgt_lang") == system["pair"][-2:])
        assert system_scores(in_pair, name)[system["system"]] == pytest.approx(expected, abs=1e-9)
    oracle = ORACLES[name]("de")
    oracle.corpus_score(["a"], [["a"]])  # it has no signature before it has scored
    assert str(oracle.get_signature()) in str(qe_ray.Scorer(name).signature)


SENTENCES = st.lists(st.sampled_from(["a", "b", "cd", "e,", "."]), max_size=7).map(" ".join)


@pytest.mark.parametrize("name", ORACLES)
@given(rows=st.lists(st.tuples(SENTENCES, SENTENCES), min_size=1, max_size=3))
def test_the_formulas_hold_for_tiny_and_empty_corpora(name, rows):
    translations, references = map(list, zip(*rows, strict=True))
    counts = qe_ray.Scorer(name).predict(references, translations, references).extras["ngram_counts"]
    expected = ORACLES[name]("en").corpus_score(translations, [references]).score
    assert corpus_score(np.sum(counts, 0)) == pytest.approx(expected, abs=1e-9)


def noisy_systems(segments):
    generator = np.random.default_rng(0)
    sentences = [generator.integers(50, size=generator.integers(5, 25)) for _ in range(segments)]
    references = [" ".join(f"w{word}" for word in sentence) for sentence in sentences]
    rows = []
    for system, noise in (("a", 0.3), ("b", 0.31), ("c", 0.34)):
        for number, reference in enumerate(references):
            words = [word if generator.random() > noise else "x" for word in reference.split()]
            texts = {"src_text": f"source {number}", "tgt_text": " ".join(words), "ref_text": reference}
            rows.append(texts | {"tgt_system": system, "tgt_lang": "xx", "score": None})
    return pa.Table.from_pylist(rows)


@pytest.mark.parametrize("name", ORACLES)
@pytest.mark.parametrize("missing", [0, 20])
def test_the_paired_test_is_sacrebleus(name, missing):
    """System a may lack the first segments, and is then tested on the others alone."""
    table = scored(noisy_systems(80), name)
    tests = qe_ray.compare(table[missing:], name, baseline="a").against_baseline.to_pylist()
    assert len(tests) == 2
    for test in tests:
        named = [(system, texts_of(table, "xx", system)[0][missing:]) for system in ("a", test["system"])]
        references = [texts_of(table, "xx", "a")[1][0][missing:]]
        results = PairedTest(named, {name: ORACLES[name]("")}, references, test_type="ar")()[1]
        baseline, system = list(results.values())[1]
        assert test["difference"] == pytest.approx(system.score - baseline.score, abs=1e-9)
        assert test["p_value"] == pytest.approx(system.p_value, abs=2e-4)


def test_identical_systems_do_not_differ_and_large_corpora_get_the_same_test():
    counts = np.array(scored(noisy_systems(500), "bleu")["bleu_ngram_counts"].to_pylist(), float)
    counts = counts.reshape(3, 500, -1).swapaxes(0, 1)
    drawn, identical = corpus_p_values(counts, [(0, 1), (0, 0)])
    padded = np.concatenate([counts, np.zeros((5000, *counts.shape[1:]))])  # past the size where draws are normal
    assert identical == 1
    assert 0.005 < drawn == pytest.approx(corpus_p_values(padded, [(0, 1)])[0], abs=0.015)


def test_counts_survive_a_csv_file_and_damaged_ones_are_refused(corpus, tmp_path):
    table = scored(corpus, "bleu")
    frame = table.to_pandas().assign(bleu_ngram_counts=list(map(json.dumps, table["bleu_ngram_counts"].to_pylist())))
    frame.to_csv(tmp_path / "rows.csv", index=False)
    assert (
        qe_ray.compare(tmp_path / "rows.csv", "bleu").systems["mean"] == qe_ray.compare(table, "bleu").systems["mean"]
    )
    with pytest.raises(UserError, match="does not hold the n-gram counts"):
        qe_ray.compare(frame.assign(bleu_ngram_counts="[1, 2]"), "bleu")


def test_bleu_never_splits_chinese_or_japanese_at_spaces():
    texts, scorer = [["The cat sleeps."], ["猫在睡觉。"], ["猫正在睡觉。"]], qe_ray.Scorer("bleu")
    assert scorer.score(*texts, tgt_lang="zho_Hans") == scorer.score(*texts, tgt_lang="zh") > 30
    with pytest.raises(UserError, match="--tgt-lang zh"):
        scorer.score(*texts)
    if importlib.util.find_spec("MeCab") is None:
        with pytest.raises(UserError, match=r"sacrebleu\[ja\]"):
            scorer.score(*texts, tgt_lang="ja")


def test_score_prints_the_corpus_figure_of_plain_text_files(cli, corpus, tmp_path):
    system = corpus["tgt_system"][1].as_py()
    translations, (references,) = texts_of(corpus, "en-zh", system)
    for name, lines in {"src.en": ["source"] * len(references), "hyp.zh": translations, "ref.zh": references}.items():
        (tmp_path / name).write_text("".join(line + "\n" for line in lines), "utf-8")
    files = ["-s", tmp_path / "src.en", "-t", tmp_path / "hyp.zh", "-r", tmp_path / "ref.zh", "--tgt-lang", "zh"]
    output = cli("score", *files, "--model", "bleu", "--model", "chrf")[1]
    for name, oracle in ORACLES.items():
        expected = oracle("zh").corpus_score(translations, [references]).score
        assert 0 < expected < 100
        assert f"{name}: {expected:.4f}" in output
