import numpy as np
import pytest

import qe_ray
from benchmarks.stand_ins import build_plain
from qe_ray import Model, Prediction, Scorer
from qe_ray.options import OPEN_MODEL


class Capitals(Model):
    """Reads 40 characters of each text, and gives 1 where the translation is the source in capitals."""

    def load(self):
        return self

    def predict(self, rows):
        pairs = list(zip(rows["src_text"], rows["tgt_text"], strict=True))
        return Prediction([a[:40].upper() == b[:40] for a, b in pairs], [max(map(len, pair)) > 40 for pair in pairs])


SENTENCES = [f"This is sentence number {number}." for number in range(8)]
SOURCE = " ".join(SENTENCES)


def test_pieces_are_aligned_and_weighted_by_length():
    spoilt = SOURCE.upper().replace("NUMBER 7", "BANANA 7")
    assert Scorer(Capitals()).score([SOURCE] * 2, [SOURCE.upper(), spoilt]).tolist() == [1, 1]
    prediction = Scorer(Capitals(), long="split").predict([SOURCE] * 2, [SOURCE.upper(), spoilt])
    assert prediction.scores == pytest.approx([1, 7 / 8], abs=0.01)
    assert not prediction.truncated.any()


def test_a_row_without_a_sentence_end_stays_truncated_and_a_lost_tail_counts():
    prediction = Scorer(Capitals(), long="split").predict(["a" * 50, SOURCE], ["A" * 50, SENTENCES[0].upper()])
    assert prediction.truncated.tolist() == [True, False]
    assert prediction.scores[1] < 0.3


def test_splitting_has_its_own_signature_and_spans_index_the_whole_translation(small_encoder, tmp_path):
    table = {"src": [SOURCE * 3], "mt": ["Das ist ein Satz. 这是一句话。" * 30]}
    model = build_plain(tmp_path / "model", small_encoder, "xcomet")
    qe_ray.score(table, tmp_path / "out", model=model)
    scores = qe_ray.score(table, tmp_path / "out", model=model, long="split")
    assert len(list(tmp_path.glob("out/parts/*"))) == 2
    assert b"long:split" in scores.schema.metadata[b"qe_ray"]
    (row,) = scores.to_pylist()
    assert max(span["start"] for span in row["error_spans"]) > 500
    assert all(row["tgt_text"][span["start"] : span["end"]] == span["text"] for span in row["error_spans"])


def test_a_lost_or_nonsensical_tail_lowers_a_real_models_score(dev_rows):
    rows = [row for row in dev_rows if row["tgt_lang"] == "de"][::4]
    source, whole = (" ".join(row[name] for row in rows) for name in ("src_text", "tgt_text"))
    start = " ".join(row["tgt_text"] for row in rows[:-2])
    translations = [whole, start, start + " Die Kartoffel singt im Winter blaue Steuererklärungen." * 4]
    cut, split = (Scorer(OPEN_MODEL, long=long).score([source] * 3, translations) for long in ("cut", "split"))
    assert np.ptp(cut) < 1e-5
    assert split[0] > split[1:].max() + 0.03
