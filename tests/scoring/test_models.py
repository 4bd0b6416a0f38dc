"""Several models in one job, and the columns that they may and may not write."""

import os
import pickle
import re
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import qe_ray
from benchmarks.stand_ins import build_plain
from qe_ray import UserError
from qe_ray.cache import cache_folder
from qe_ray.tables.columns import with_columns
from qe_ray.tables.parquet import stored_signatures
from tests.helpers import Checksum, Length, assert_scored_whole, corpus


@pytest.fixture
def counted(tmp_path):
    return Checksum(log=tmp_path / "calls")


@pytest.fixture(scope="module")
def xcomet(small_encoder, tmp_path_factory):
    return build_plain(tmp_path_factory.mktemp("xcomet"), small_encoder, "xcomet")


def test_each_model_gives_a_signed_column(cli, model, tmp_path):
    pq.write_table(table := corpus(20), tmp_path / "in.parquet")
    models = ["--model", f"kiwi={model}", "--model", "tests.helpers:Length"]
    code, output, errors = cli("score", tmp_path / "in.parquet", "-o", tmp_path / "out", *models)
    assert (code, errors.count("Read ")) == (0, 1)
    assert [line.split("\t")[0] for line in output.splitlines()] == ["kiwi", "Length"]
    scores = pq.read_table(tmp_path / "out" / "scores.parquet")
    assert scores.column_names == [*table.column_names, "kiwi", "Length", "flags", "Length_words"]
    assert scores["Length"].to_pylist() == list(map(len, table["tgt_text"].to_pylist()))
    np.testing.assert_allclose(scores["kiwi"], qe_ray.score(table, model=model)["qe_score"], atol=1e-6)
    signatures = stored_signatures(scores.schema, "")
    assert [signature.lower_is_better for signature in signatures.values()] == [False, True]


def test_adding_a_model_scores_only_that_model(counted, tmp_path):
    qe_ray.score(corpus(20), tmp_path / "out", model=counted)
    before = counted.calls()
    both = qe_ray.score(corpus(20), tmp_path / "out", model={"sum": counted, "length": Length()})
    assert counted.calls() == before
    assert_scored_whole(both.rename_columns({"sum": "qe_score"}), corpus(20))


def test_a_new_name_keeps_earlier_scores_and_their_flags(xcomet, tmp_path):
    qe_ray.score({"src": ["a", "b"], "mt": ["x" * 600, "c"]}, tmp_path / "first", model=xcomet)
    first = pq.read_table(path := tmp_path / "first" / "scores.parquet")
    added = qe_ray.score(path, model={"sum": Checksum()})
    assert added.select(first.column_names).to_pylist() == first.to_pylist()
    assert added["flags"].to_pylist() == [["truncated"], []]
    assert list(stored_signatures(added.schema, "")) == ["qe_score", "sum"]
    replaced = qe_ray.score(path, model=Checksum())
    assert replaced.column_names == ["src_text", "tgt_text", "qe_score", "flags"]
    assert replaced["flags"].to_pylist() == [[], []]


@pytest.mark.parametrize("column", ["qe_score", "QE Score", "flags", "mqm_score", "error_spans"])
def test_a_users_column_is_never_overwritten(xcomet, column, tmp_path):
    table = with_columns(corpus(3), {column: [1.0, 2.0, 3.0]})
    with pytest.raises(UserError, match="a column of its own that scoring would overwrite"):
        qe_ray.score(table, tmp_path, model=xcomet)
    assert not (tmp_path / "parts").exists()
    with pytest.raises(UserError, match="would overwrite"):
        qe_ray.ScoringActor(xcomet)(table)
    assert len(qe_ray.score(table, model=xcomet, keep=["id"])) == 3


def test_a_users_labels_stay_theirs_in_a_table_that_we_signed(xcomet):
    scored = qe_ray.score(with_columns(corpus(2), {"mqm_score": [-5.0, 0.0]}), model=Checksum())
    assert qe_ray.score(scored, model=Checksum())["mqm_score"].to_pylist() == [-5, 0]
    with pytest.raises(UserError, match="overwrite: mqm_score"):
        qe_ray.score(scored, model=xcomet)
    assert qe_ray.score(scored, model=f"x={xcomet}")["mqm_score"].to_pylist() == [-5, 0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": [Checksum(), Checksum(identity="other")]}, "cannot be named Checksum"),
        ({"model": {"score": Checksum()}}, "cannot be named score"),
        ({"model": []}, "is empty"),
        ({"model": Checksum}, "is not a model"),
        ({"model": "tests.helpers:corpus"}, "not a subclass"),
        ({"model": "absent_module:Class"}, "Cannot import"),
        ({"model": Checksum(), "precision": "bf16"}, "precision of its own"),
        ({"model": Checksum(), "use_reference": True}, "reads no reference"),
    ],
)
def test_models_that_cannot_be_meant_are_refused(options, message):
    with pytest.raises(UserError, match=message):
        qe_ray.score(corpus(2), **options)


def test_a_reference_goes_to_the_models_that_can_read_one(model, xcomet):
    table = with_columns(corpus(2), {"ref_text": ["a", "b"]})
    scores = qe_ray.score(table, model={"kiwi": model, "x": xcomet}, use_reference=True)
    assert [signature.reference for signature in stored_signatures(scores.schema, "").values()] == [False, True]


def test_a_scorer_is_a_model_and_can_be_pickled(model, tmp_path, caplog):
    caplog.set_level("INFO", "qe_ray")
    scorer, table = qe_ray.Scorer(model), corpus(5)
    copy = pickle.loads(pickled := pickle.dumps(scorer))
    assert len(pickled) < 10_000
    expected = scorer.score(table["src_text"], table["tgt_text"])
    np.testing.assert_array_equal(copy.score(table["src_text"], table["tgt_text"]), expected)
    np.testing.assert_allclose(qe_ray.score(table, tmp_path, model=scorer)["qe_score"], expected, atol=1e-6)
    qe_ray.score(table, tmp_path, model=model)
    assert re.findall(r"(\d) of them already scored", caplog.text) == ["0", "5"]


def test_flags_are_counted_by_system_and_an_untrained_language_is_named_once(model, caplog):
    caplog.set_level("INFO", "qe_ray")
    table = pa.table({"src": ["Good day."] * 3, "mt": ["good day", "", "Tag."], "tgt_system": list("aab")})
    qe_ray.score(table, model=model, src_lang="English", tgt_lang="fao_Latn")
    assert "a: 1 copy, 1 empty" in caplog.text
    assert caplog.text.count("was not trained on fo,") == 1


def test_the_scorer_gives_flags(model):
    translations = ["The bakery opens at six", "", "La panadería abre a las seis.", "x" * 600, "Ja."]
    prediction = qe_ray.Scorer(model).predict(["The bakery opens at six."] * 5, translations, tgt_lang="de")
    assert prediction.flags[0][0] == "copy"
    assert prediction.flags[1:] == [["empty"], ["wrong_language"], ["truncated"], []]
    with pytest.raises(UserError, match=r"translations\[0\] holds half of a character"):
        qe_ray.Scorer(model).score(["a"], ["\ud83d"])


def test_a_servers_answers_outlive_a_failure_even_without_an_output(counted, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    counted.concurrency = 1
    with pytest.raises(UserError, match="row 5 cannot be scored"):
        qe_ray.score(corpus(5, NAN=4), model=counted)
    assert_scored_whole(qe_ray.score(corpus(5), model=counted), corpus(5))
    assert len(counted.calls()) == 6
    assert not list((cache_folder() / "unfinished").iterdir())


def test_flags_that_no_longer_hold_do_not_survive_scoring_again():
    table = {"src": ["The bakery opens at six.", "a"], "mt": ["La panadería abre a las seis.", "NAN"]}
    first = qe_ray.score(table, model={"sum": Checksum(), "length": Length()}, tgt_lang="de", on_error="skip")
    assert first["flags"].to_pylist() == [["wrong_language"], ["unscored"]]
    corrected = first.set_column(first.column_names.index("tgt_lang"), "tgt_lang", pa.array(["es"] * 2))
    assert qe_ray.score(corrected, model={"sum": Length()})["flags"].to_pylist() == [[], []]


def test_a_changed_attribute_is_another_model(tmp_path):
    model, table = Length(), corpus(3)
    for setting in (1, 2, 1):
        model.setting = setting
        qe_ray.score(table, tmp_path, model=model)
    assert len(list(tmp_path.glob("parts/*/*"))) == 2


def test_an_identity_is_the_same_in_every_process():
    code = "from tests.helpers import Length; m = Length(); m.languages = set('abcdefg'); print(m.identity)"
    seeds = ({**os.environ, "PYTHONHASHSEED": seed} for seed in "12")
    assert len({subprocess.check_output([sys.executable, "-c", code], env=variables) for variables in seeds}) == 1
