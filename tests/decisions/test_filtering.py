import gzip
import json

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import qe_ray
from qe_ray import UserError
from qe_ray.decisions.cutoffs import Cutoffs
from qe_ray.signature import Signature
from qe_ray.tables.columns import with_columns
from qe_ray.tables.locations import Location
from qe_ray.tables.parquet import signed, stored_signatures
from qe_ray.tables.writers import write_table

SOURCE = "Our train was late again."
ROWS = pa.Table.from_pylist(
    [
        {"id": name, "src_text": SOURCE, "tgt_text": text, "tgt_lang": "de", "qe_score": score, "flags": flags}
        for name, text, score, flags in [
            ("sound", "Unser Zug hatte wieder Verspätung.", 0.8, []),
            ("empty", " ", 0.9, ["empty"]),
            ("copy", "our train was late again", 0.99, ["copy", "wrong_language"]),
            ("wrong_language", "Nuestro tren volvió a llegar tarde.", 0.9, ["wrong_language"]),
            ("truncated", "Unser Zug war wieder spät.", 0.9, ["truncated"]),
            ("unscored", "Der Zug kam zu spät.", None, ["unscored"]),
            ("low", "Kartoffel.", 0.2, []),
        ]
    ]
)


def outcomes(counts):
    return dict(zip(*counts.to_pydict().values(), strict=True))


def ids(table):
    return table["id"].to_pylist()


def save(table, path, **signature):
    path.parent.mkdir(parents=True, exist_ok=True)
    signatures = {"qe_score": Signature("model", "0" * 32, "fast", "fp32", False, **signature)}
    write_table(Location.of(path), signed(table.schema, signatures, True), [table])
    return path


@pytest.mark.parametrize("kind", ["parquet", "jsonl", "csv", "tsv"])
def test_each_reason_is_counted_wherever_the_flags_were_stored(tmp_path, kind):
    stored = tmp_path / f"scores.{kind}"
    qe_ray.rerank(with_columns(ROWS, {"doc_id": range(len(ROWS))}), stored)  # writes every row
    counts = qe_ray.filter(stored, tmp_path / "kept.parquet", min_score=0.6)
    reasons = ["kept", "empty", "copy", "wrong_language", "truncated", "unscored", "low score"]
    assert outcomes(counts) == dict.fromkeys(reasons, 1)
    assert ids(pq.read_table(tmp_path / "kept.parquet")) == ["sound"]


@pytest.mark.parametrize("flag", ["empty", "copy", "wrong_language", "truncated"])
def test_allow_lifts_one_flag(flag):
    assert ids(qe_ray.filter(ROWS, min_score=0.6, allow=flag)) == ["sound", flag]


def test_an_unknown_flag_is_refused():
    with pytest.raises(UserError, match="copy, wrong_language, truncated"):
        qe_ray.filter(ROWS, min_score=0.6, allow=["copies"])


def test_either_the_texts_or_the_flags_are_enough():
    assert ids(qe_ray.filter(ROWS.drop_columns("flags"), min_score=0.6)) == ["sound", "truncated"]
    assert ids(qe_ray.filter(ROWS.drop_columns(["src_text", "tgt_text"]), min_score=0.6)) == ["sound"]


def test_a_target_language_given_after_scoring_is_checked(tmp_path):
    unflagged = with_columns(ROWS.drop_columns("tgt_lang"), {"flags": [[]] * len(ROWS)}).take([0, 3])
    scores = save(unflagged, tmp_path / "scores.parquet")
    assert ids(qe_ray.filter(scores, min_score=0.6, tgt_lang="German")) == ["sound"]
    qe_ray.filter(scores, rewritten := tmp_path / "all.parquet", top=1, tgt_lang="de", allow="wrong_language")
    assert ids(qe_ray.filter(rewritten, min_score=0.6)) == ["sound"]


def test_current_flags_are_trusted_and_stay_so(tmp_path):
    scores = save(with_columns(ROWS, {"flags": [[]] * len(ROWS)}).take([0, 3]), tmp_path / "scores.parquet")
    qe_ray.filter(scores, kept := tmp_path / "kept.parquet", top=1)
    assert ids(qe_ray.filter(kept, top=1)) == ["sound", "wrong_language"]


@pytest.mark.parametrize("read", [pq.read_table, lambda file: pq.ParquetFile(file).read()])
def test_flags_follow_texts_that_were_edited(tmp_path, read):
    table = read(save(ROWS[:4], tmp_path / "scores.parquet"))
    # Each row gets the translation of the row before it, so that the sound one passes to the row `empty`.
    edited = table.set_column(2, "tgt_text", table["tgt_text"].take([3, 0, 1, 2]))
    assert edited.schema.metadata == table.schema.metadata
    pq.write_table(edited, file := tmp_path / "edited.parquet")
    assert ids(qe_ray.filter(file, top=1)) == ids(qe_ray.filter(edited, top=1)) == ["empty"]


def test_flags_follow_a_corrected_language(tmp_path):
    table = pq.read_table(save(ROWS.take([0, 3]), tmp_path / "scores.parquet"))
    assert ids(qe_ray.filter(table.set_column(3, "tgt_lang", [["es", "es"]]), top=1)) == ["wrong_language"]


def test_a_blank_reference_counts_only_if_the_model_read_it():
    columns = {"ref_text": [" ", " ", "Der Zug."], "flags": [["empty"], [], ["empty"]], "id": [0, 1, 2]}
    assert ids(qe_ray.filter(with_columns(ROWS.take([0, 0, 0]), columns), top=1)) == [1, 2]


def test_flags_from_before_the_language_check_are_completed(tmp_path):
    table = with_columns(ROWS, {"flags": [[]] * len(ROWS)}).take([0, 3])
    signature = {"model": "m", "identity": "0", "engine": "fast", "precision": "fp32", "reference": False, "version": 1}
    metadata = {"qe_ray": json.dumps({"format": 1, "signature": signature})}
    pq.write_table(table.replace_schema_metadata(metadata), scores := tmp_path / "scores.parquet")
    assert ids(qe_ray.filter(scores, min_score=0.6)) == ["sound"]
    for rewritten in (
        qe_ray.filter(scores, top=1, allow="wrong_language"),
        qe_ray.rerank(scores, columns={"doc_id": "id"}),
    ):
        assert len(rewritten) == 2
        assert qe_ray.filter(rewritten, min_score=0.6)["tgt_text"] == table["tgt_text"][:1].cast(pa.large_string())


def test_two_aligned_files(cli, tmp_path):
    aligned = [tmp_path / "clean.en", tmp_path / "clean.de"]
    assert cli("filter", save(ROWS, tmp_path / "scores.parquet"), "--min-score", 0.6, "-o", *aligned)[0] == 0
    assert [file.read_text("utf-8") for file in aligned] == [f"{SOURCE}\n", "Unser Zug hatte wieder Verspätung.\n"]


def test_nothing_that_a_kill_could_leave_has_a_name_before_the_rows_are_written(tmp_path):
    names_seen = []

    class WatchedScores:  # filter asks for these once it has copied the table aside
        def __len__(self):
            names_seen.append([path.name for path in tmp_path.iterdir()])
            return len(ROWS)

        def __getitem__(self, row):
            return range(len(ROWS))[row]

    qe_ray.filter(ROWS, tmp_path / "kept.jsonl", metric={"rank": WatchedScores()}, top=1)
    assert names_seen and not any(names_seen)
    assert [path.name for path in tmp_path.iterdir()] == ["kept.jsonl"]


def test_top_is_a_share_of_each_language_pair_in_input_order(rated):
    table = pa.concat_tables([rated] * 20)  # several batches
    scores = np.random.default_rng(0).random(len(table)) + (table["tgt_lang"].to_numpy() == "zh")
    frame = with_columns(table, {"qe_score": scores}).to_pandas()
    expected = frame[frame.groupby("tgt_lang")["qe_score"].rank(pct=True) > 0.75]
    frame.loc[len(frame) // 2 :, "src_lang"] = "eng_Latn"  # another spelling makes no other pair
    assert qe_ray.filter(frame, top=0.25)["qe_score"].to_pylist() == expected["qe_score"].tolist()


MERITS = st.sampled_from([0.0, -0.0, 0.5, -3.0, 5e-324]) | st.floats(allow_nan=False, allow_infinity=False)


@settings(derandomize=True, deadline=None, max_examples=150, database=None)
@given(
    st.lists(st.tuples(MERITS, st.integers(0, 2)), max_size=30), st.lists(st.integers(0, 12), min_size=3, max_size=3)
)
def test_cutoffs_agree_with_a_stable_sort(rows, quotas):
    merits, pairs = np.array([row[0] for row in rows], float), np.array([row[1] for row in rows], np.int32)
    chunks = list(zip(np.array_split(merits, 3), np.array_split(pairs, 3), strict=True))
    cutoffs = Cutoffs(lambda: chunks, np.array(quotas))
    admitted = np.concatenate([cutoffs.admit(*chunk) for chunk in chunks])
    ranked = sorted(range(len(rows)), key=lambda row: -merits[row])
    expected = [row for pair in range(3) for row in [at for at in ranked if pairs[at] == pair][: quotas[pair]]]
    assert np.flatnonzero(admitted).tolist() == sorted(expected)


def test_lower_is_better_by_option_or_by_signature(tmp_path):
    table = pa.table({"id": [0, 1, 2, 3], "qe_score": [4.0, 20, 1, 9]})
    scores = save(table, tmp_path / "scores.parquet", lower_is_better=True)
    assert ids(qe_ray.filter(scores, top=0.5)) == ids(qe_ray.filter(scores, max_score=4)) == [0, 2]
    assert ids(qe_ray.filter(table, top=0.5, lower_is_better="qe_score")) == [0, 2]
    with pytest.raises(UserError, match="Use --max-score"):
        qe_ray.filter(scores, min_score=4)
    with pytest.raises(UserError, match="--lower-is-better qe_score"):
        qe_ray.filter(table, max_score=4)


@pytest.mark.parametrize("limit", [{"min_score": 0}, {"top": 1}])
def test_unique_keeps_the_first_of_each_repeat_across_batches(tmp_path, limit):
    numbers = np.arange(20_000) % 15_000
    table = {"id": range(20_000), "src": [f"s{n // 2}" for n in numbers], "mt": [f"t{n}" for n in numbers]}
    table |= {"qe_score": np.ones(20_000), "tgt_lang": ["zh"] * 19_999 + ["zh_TW"]}
    counts = qe_ray.filter(table, tmp_path / "kept.parquet", unique=True, **limit)
    assert outcomes(counts)["repeated"] == 4_999
    assert ids(pq.read_table(tmp_path / "kept.parquet")) == [*range(15_000), 19_999]


@pytest.mark.parametrize("kind", ["parquet", "jsonl"])
def test_scores_from_a_file_follow_their_rows_across_batches(tmp_path, kind):
    table = tmp_path / f"rows.{kind}"
    qe_ray.filter({"id": range(20_000), "one": np.ones(20_000)}, table, metric="one", top=1)
    (scores := tmp_path / "kiwi.txt").write_text("".join(f"{row % 9_000}\n" for row in range(20_000)))
    assert ids(qe_ray.filter(table, metric=scores, min_score=8_999)) == [8_999, 17_999]
    with pytest.raises(UserError, match="would be overwritten"):
        qe_ray.filter(table, scores, metric=scores, top=1)


@pytest.mark.parametrize(("threshold", "unreached"), [(0.95, False), (75, True)])
def test_it_says_when_no_row_reaches_the_threshold(cli, tmp_path, threshold, unreached):
    table = save(ROWS, tmp_path / "rows.parquet")  # a copy has the highest score, 0.99
    code, _, errors = cli("filter", table, "--min-score", threshold, "-o", tmp_path / "kept.parquet")
    assert (code, "No row reaches" in errors) == (0, unreached)


@pytest.fixture
def shards(tmp_path):
    """As `score --per-file` leaves them. The best rows of German are all in one file."""

    def shard(name, language, scores):
        rows = {"id": [f"{name}:{score}" for score in scores], "tgt_lang": [language] * len(scores), "qe_score": scores}
        schema = pa.schema({"id": pa.string(), "tgt_lang": pa.string(), "qe_score": pa.float64()})
        save(pa.table(rows, schema), tmp_path / "scores" / f"{name}.parquet")

    shard("a.jsonl", "de", [0.9, 0.8, 0.1])
    shard("more/b", "deu_Latn", [0.7])
    shard("more/none", "de", [])
    shard("zh/b", "zh", [0.2, 0.3])
    (tmp_path / "scores" / ".hidden.parquet").write_text("no table")
    return tmp_path / "scores"


def visible_files(folder):
    return sorted(str(file.relative_to(folder)) for file in folder.rglob("[!.]*") if file.is_file())


def test_a_folder_keeps_its_structure_and_top_spans_its_files(cli, shards, tmp_path):
    assert cli("filter", shards, "--top", 0.5, "-o", clean := tmp_path / "clean")[0] == 0
    assert {name: ids(pq.read_table(clean / name)) for name in visible_files(clean)} == {
        "a.jsonl.parquet": ["a.jsonl:0.9", "a.jsonl:0.8"],
        "more/b.parquet": [],
        "more/none.parquet": [],
        "zh/b.parquet": ["zh/b:0.3"],
    }
    assert list(stored_signatures(pq.read_schema(clean / "zh/b.parquet"), "")) == ["qe_score"]


def test_each_file_of_a_folder_keeps_its_own_columns(tmp_path):
    tables = {
        "a": pa.table({"id": [1], "qe_score": [0.9]}),
        "b": pa.table({"id": ["x"], "qe_score": [0.8], "url": ["u"]}),
    }
    for name, table in tables.items():
        save(table, tmp_path / "scores" / f"{name}.parquet")
    qe_ray.filter(tmp_path / "scores", tmp_path / "clean", top=1)
    for name, table in tables.items():
        assert pq.read_table(tmp_path / "clean" / f"{name}.parquet").to_pylist() == table.to_pylist()


def test_a_wmt_folder_is_filtered_into_one_file(tmp_path):
    files = {"sources/en-de.txt": "One\nTwo\n", "system-outputs/en-de/a.txt": "Eins\nZwei\n"}
    for name, text in (files | {"human-scores/en-de.da.seg.score": "a\t10\na\t90\n"}).items():
        (file := tmp_path / "wmt" / name).parent.mkdir(parents=True)
        file.write_text(text)
    qe_ray.filter([tmp_path / "wmt"], tmp_path / "clean", metric="score", top=0.5, format="txt")
    assert (tmp_path / "clean" / "wmt.txt").read_text() == "Zwei\n"


def test_folders_in_an_object_store(shards, tmp_path):
    store, root = fsspec.filesystem("memory"), f"memory://{tmp_path.name}"
    store.put(str(shards), f"{root}/scores", recursive=True)
    qe_ray.filter(f"{root}/scores", f"{root}/clean", top=0.5, format="tsv")
    assert store.cat(f"{root}/clean/zh/b.tsv") == b"id\ttgt_lang\tqe_score\nzh/b:0.3\tzh\t0.3\n"


def test_another_format_replaces_the_earlier_output(shards, tmp_path):
    qe_ray.filter(shards, clean := tmp_path / "clean", top=0.5)
    qe_ray.filter(shards, clean, min_score=0.7, format="jsonl.gz")
    assert visible_files(clean) == ["a.jsonl.gz", "more/b.jsonl.gz", "more/none.jsonl.gz", "zh/b.jsonl.gz"]
    assert json.loads(gzip.decompress((clean / "more/b.jsonl.gz").read_bytes()))["id"] == "more/b:0.7"


@pytest.mark.parametrize("ending", ["parquet", "jsonl", "csv"])
def test_a_filtered_folder_with_empty_files_can_be_filtered_again(shards, tmp_path, caplog, ending):
    caplog.set_level("INFO")
    qe_ray.filter(shards, clean := tmp_path / "clean", max_score=0.3, lower_is_better="qe_score", format="jsonl")
    qe_ray.filter(clean, again := tmp_path / "again", min_score=0.3, format=ending)
    assert "Found no rows in 2 files, such as more/b.jsonl" in caplog.text
    assert ids(qe_ray.filter(again, top=1)) == ["zh/b:0.3"]


@pytest.mark.parametrize("output", ["scores", "scores/clean", "."])
def test_output_and_input_folders_must_lie_apart(shards, tmp_path, output):
    with pytest.raises(UserError, match="inside the other"):
        qe_ray.filter(shards, tmp_path / output, top=0.5)


def test_a_file_of_the_users_is_not_replaced(shards, tmp_path):
    (tmp_path / "clean").mkdir()
    (mine := tmp_path / "clean" / "a.tsv").write_text("mine")
    with pytest.raises(UserError, match="not written there by qe-ray"):
        qe_ray.filter(shards, tmp_path / "clean", top=0.5, format="tsv")
    assert mine.read_text() == "mine"


@pytest.mark.parametrize("kind", ["jsonl", "csv", "tsv"])
def test_the_direction_outlives_a_format_without_signatures(tmp_path, kind):
    table = pa.table({"src_text": ["a", "a"], "tgt_text": ["bad", "good"], "qe_score": [20.0, 1.0]})
    qe_ray.filter(save(table, tmp_path / "errors.parquet", lower_is_better=True), copy := tmp_path / f"a.{kind}", top=1)
    assert (
        qe_ray.rerank(copy)["tgt_text"].to_pylist() == qe_ray.filter(copy, top=0.5)["tgt_text"].to_pylist() == ["good"]
    )

    rescored = save(qe_ray.filter(copy, top=1), tmp_path / "quality.parquet")  # by a model where higher is better
    qe_ray.filter(rescored, copy, top=1)
    assert qe_ray.rerank(copy)["tgt_text"].to_pylist() == ["bad"]
