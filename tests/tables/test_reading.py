import csv
import gzip
import json
import lzma

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, assume, example, given, settings
from hypothesis import strategies as st

from qe_ray import UserError
from qe_ray.options import ReadOptions
from qe_ray.tables.columns import Wanted
from qe_ray.tables.inputs import Input
from tests.tables import files
from tests.tables.files import pairs, save

WANTED = Wanted(("doc_id", "src_text", "tgt_text", "score"), numbers=("score",))
CLEAN = "doc_id,src_text,tgt_text,score\n007,NA,null,67.5\n1e5,None,Größe,-1\n"
ROWS = [
    {"doc_id": "007", "src_text": "NA", "tgt_text": "null", "score": 67.5},
    {"doc_id": "1e5", "src_text": "None", "tgt_text": "Größe", "score": -1.0},
]
SAVED = {
    "clean.csv": CLEAN,
    "windows.CSV": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "unfinished.csv": CLEAN.rstrip(),
    "gaps.csv": "\n" + CLEAN.replace("\n", "\n\n,,,\n  \n"),
    "titled.csv": 'Scores, "final"\nscore,,,\n' + CLEAN,
    "semicolons.csv": "sep=;\n" + CLEAN.replace(",", ";").replace("67.5", "67,500"),
    "typed.csv": CLEAN.replace(",", ", "),
    "tabs.csv": CLEAN.replace(",", "\t"),
    "quoted.tsv": "\n".join("\t".join(f'"{cell}"' for cell in line.split(",")) for line in CLEAN.splitlines()),
    "header.csv": CLEAN.replace("doc_id,src_text,tgt_text,score", " Doc ID ,SRC,MT , Score"),
    "trailing.csv": CLEAN.replace("\n", ",,\n"),
    "indexed.csv": "".join(f"{at or ''},{line},x\n" for at, line in enumerate(CLEAN.splitlines())),
    "joined.csv": CLEAN.replace("67.5\n", "67.5\ndoc_id,src_text,tgt_text,score\n"),
    "zipped.tsv.gz": CLEAN.replace(",", "\t"),
    "zipped.csv.zst": CLEAN,
    "capitals.CSV.XZ": lzma.compress(CLEAN.encode()),
    "marks.csv": "\ufeff" + CLEAN.replace("67.5\n", "67.5\n\ufeffdoc_id,src_text,tgt_text,score\n"),
    "array.json": json.dumps(ROWS, indent=2),
    "array.json.bz2": json.dumps(ROWS[:1]) + json.dumps(ROWS[1:]),
    "rows.jsonl": "\ufeff" + "\r\n\r\n".join(map(json.dumps, ROWS)),
    "strings.jsonl.gz": "\n".join(json.dumps(row | {"score": str(row["score"]), "audio": [0.1]}) for row in ROWS),
}


def read(table, wanted=WANTED, **options):
    return files.read(table, wanted, **options)


@pytest.mark.parametrize("name", SAVED)
def test_ordinary_files_read_as_the_clean_one(tmp_path, name):
    assert read(save(tmp_path / name, SAVED[name])) == ROWS


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.tsv", CLEAN.replace(",", "\t").replace("Größe", "a\tb"), "a.tsv, line 3 has 5 fields"),
        ("a.tsv", CLEAN.replace(",", "\t").replace("null", "a\nb"), "line 2 has 3 fields"),
        ("a.csv", CLEAN.replace("null", '"open'), "line 2: the quoting is broken"),
        ("a.csv", CLEAN.replace("-1", "good"), "line 3: score is 'good'"),
        ("a.csv", CLEAN.replace("67.5", '"1,234"'), "line 2: .* decimals or thousands"),
        ("a.csv", CLEAN.replace("-1", '"1,5"'), "line 3: .* other rows have a decimal point"),
        ("a.csv", CLEAN.replace("tgt_text", "tgt_txt"), "Its columns: .*tgt_txt.*--column tgt_text=tgt_txt"),
        ("a.csv", "score," + CLEAN.replace("\n", "\n1,", 2), "two columns named score"),
        ("a.csv", CLEAN.encode("cp1252"), "line 3: this is not UTF-8 .* --encoding"),
        ("a.csv", CLEAN.encode("utf-16"), "line 1: this is not UTF-8"),
        ("a.csv", CLEAN.replace("\n", "\r"), "lone CR"),
        ("a.csv", CLEAN.splitlines()[0], "has no rows"),
        ("a.csv", "", "is empty"),
        ("a.jsonl", json.dumps(ROWS[0]) + "\n{broken", "line 2 is not a JSON object"),
        ("a.jsonl", json.dumps(ROWS[0]) + "\n" + json.dumps(ROWS[1] | {"tgt_text": "\ud83d"}), "line 2: .* half of a"),
        ("a.parquet", "PAR1 cut", "not a whole Parquet file"),
        ("a.xlsx", "PK", "not a whole .xlsx workbook"),
        ("a.txt", CLEAN.replace(",", " "), "separated by spaces"),
        ("a.txt", "One segment.\nAnother.\n", "with -s or -t"),
        ("a.txt", "0 ||| Hallo ||| F0= -1 ||| -1\n", "is an n-best list"),
        ("a.json", json.dumps(ROWS, indent=1)[:-9], "line 12: the JSON is broken or is not a table"),
        ("a.json", json.dumps([ROWS[0], 7]), "expected an object for each row"),
        ("a.json", json.dumps(ROWS[0], indent=1), "an object of several lines"),
        ("a.docx", "PK", "not named like a table"),
    ],
)
def test_ambiguous_files_are_refused_with_the_cause(tmp_path, name, content, message):
    with pytest.raises(UserError, match=message):
        read(save(tmp_path / name, content))


def test_cut_archive_is_named(tmp_path):
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(CLEAN.encode())[:-12])
    with pytest.raises(UserError, match=r"Cannot read .*a\.csv\.gz"):
        read(tmp_path / "a.csv.gz")


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_other_encodings_by_name(tmp_path, encoding):
    assert read(save(tmp_path / "a.csv", CLEAN.encode(encoding)), encoding=encoding) == ROWS


def test_quote_in_tsv_is_an_ordinary_character(tmp_path):
    found = read(save(tmp_path / "a.tsv", 'src\tmt\n"Open\t"zu"\nnext\t x"\n'), Wanted(everything=True))
    assert found == [{"src_text": '"Open', "tgt_text": '"zu"'}, {"src_text": "next", "tgt_text": ' x"'}]


def test_folder_is_read_by_name_whatever_its_columns_order_and_types(tmp_path):
    save(tmp_path / "b.csv", "tgt_text,doc_id,src_text,note\nzwei,x2,two,hi\n")
    pq.write_table(pa.table({"doc_id": [1], "src_text": ["one"], "tgt_text": pa.nulls(1)}), tmp_path / "a.parquet")
    save(tmp_path / "README.md", "not a table")
    folder = Input.of(tmp_path, ReadOptions())
    assert folder.read(Wanted(everything=True)).to_pylist() == [
        {"doc_id": "1", "src_text": "one", "tgt_text": None, "note": None},
        {"doc_id": "x2", "src_text": "two", "tgt_text": "zwei", "note": "hi"},
    ]
    assert folder.where(1).endswith("b.csv, line 2")


def test_mixed_splits_are_refused(tmp_path):
    for split in ("dev", "train", "train_synthetic"):
        pq.write_table(pa.Table.from_pylist(ROWS), tmp_path / f"{split}-00000-of-00001.parquet")
    for mixed in (tmp_path, tmp_path / "train*"):
        with pytest.raises(UserError, match="mixes the splits"):
            read(mixed)
    assert read(tmp_path / "train-*") == ROWS


def test_own_and_nested_names_and_missing_languages():
    rows = [{"translation": {"en": "one", "de": "eins"}, "score": 0.1, "DA": 70, "tgt_lang": None}]
    mapping = {"src_text": "translation.en", "tgt_text": "translation.de", "score": "da"}
    (found,) = read(rows, Wanted(everything=True), columns=mapping, src_lang="en", tgt_lang="de")
    assert found == {"src_text": "one", "tgt_text": "eins", "score": 70, "score_original": 0.1} | {
        "translation": rows[0]["translation"],
        "src_lang": "en",
        "tgt_lang": "de",
    }
    with pytest.raises(UserError, match=r"no column translation\.fr\. Its columns: translation\.en"):
        read(rows, Wanted(everything=True), columns={"tgt_text": "translation.fr"})


def test_audio_is_never_read(tmp_path):
    sound = [{"bytes": bytes([row]) * 100_000, "path": "a.wav"} for row in range(2)]
    pq.write_table(pa.Table.from_pylist(ROWS).append_column("audio", [sound]), path := tmp_path / "a.parquet")
    chunk = pq.read_metadata(path).row_group(0).column(4)
    with path.open("r+b") as file:
        file.seek(chunk.dictionary_page_offset)
        file.write(b"\xff" * chunk.total_compressed_size)
    assert read(path, Wanted(everything=True)) == ROWS


def test_a_file_with_embedded_audio_but_no_sources_is_pointed_to_transcribe(tmp_path):
    pq.write_table(pa.table({"audio": [{"bytes": b"RIFF"}], "tgt_text": ["Hallo"]}), tmp_path / "a.parquet")
    with pytest.raises(UserError, match="run `qe-ray transcribe` first"):
        read(tmp_path / "a.parquet", files.TEXTS)


def test_audio_is_read_for_a_command_that_names_it(tmp_path):
    rows = [row | {"sound": {"bytes": b"RIFF", "path": "a.wav"}} for row in ROWS]
    pq.write_table(pa.Table.from_pylist(rows), path := tmp_path / "a.parquet")
    for table in (path, rows):
        assert read(table, Wanted(("audio",)), columns={"audio": "sound"}) == [{"audio": rows[0]["sound"]}] * 2


def write_csv(path, rows):
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])


WRITERS = {
    "parquet": lambda path, rows: pq.write_table(pa.Table.from_pylist(rows), path),
    "jsonl": lambda path, rows: save(path, "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)),
    "csv": write_csv,
    "tsv": lambda path, rows: save(
        path, "".join("\t".join(r) + "\r\n" for r in [rows[0], *(x.values() for x in rows)])
    ),
}
any_text = st.text(st.one_of(st.sampled_from("\"',;\t\r\n\x00\x0c\x85\u2028\ufeff\\ "), st.characters(codec="utf-8")))


@pytest.mark.parametrize("kind", WRITERS)
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(texts=st.lists(st.tuples(any_text, any_text), min_size=1, max_size=4))
@example(texts=[("src,mt,ref,score", "src;mt;ref;score;")])
def test_any_text_round_trips(tmp_path, kind, texts):
    held = str.maketrans("", "", "\t\n" if kind == "tsv" else "")
    rows = [{"doc_id": "1", "src_text": a.translate(held), "tgt_text": b.translate(held)} for a, b in texts]
    assume(kind != "tsv" or not any('""' in text for row in rows for text in row.values()))  # pandas' quoting
    WRITERS[kind](tmp_path / f"a.{kind}", rows)
    assert read(tmp_path / f"a.{kind}", Wanted(everything=True)) == rows


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(any_text.map(lambda text: text.replace("\n", "")), min_size=1, max_size=5), st.sampled_from(["\n", "\r\n"])
)
def test_plain_text_has_a_row_for_each_line_feed(tmp_path, lines, ending):
    path = save(tmp_path / "a.txt", "\ufefffirst" + ending + "".join(line + ending for line in lines))
    found = Input.of_plain_text(path, [path], None, ReadOptions()).read(Wanted(everything=True))
    assert found["tgt_text"].to_pylist() == ["first", *(line.strip() for line in lines)]
    assert found["doc_id"].to_pylist() == list(range(1, len(lines) + 2))


@pytest.mark.parametrize(
    "second", ["k2,Score,Punktzahl", "k2,Score,Ref", "Flags,Save,Speichern", "k2,Source,MT", "Score,,"]
)
def test_a_row_that_looks_like_a_header_is_a_row(tmp_path, second):
    path = save(tmp_path / "a.csv", f"Key,English,German\nk1,Save,Speichern\n{second}\nk3,Open,Öffnen\n")
    assert files.values(files.read(path), "Key") == ["k1", second.split(",")[0], "k3"]
    assert len(pairs(path, columns={"src_text": "English", "tgt_text": "German"})) == 3
    with pytest.raises(UserError, match="Its columns: Key, English, German"):
        pairs(path)


def test_a_title_with_a_comma_is_no_header_of_two_columns(tmp_path):
    assert pairs(save(tmp_path / "a.csv", "Results, final\nsrc,mt\none,eins\n")) == [("one", "eins")]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.tsv", "eng\tdeu\tOne, two.\tEins, zwei.\neng\tdeu\tScore\tPunkte\n"),
        ("a.tsv", '"eng"\t"deu"\t"One, two."\t"Eins, zwei."\n"eng"\t"deu"\t"Score"\t"Punkte"\n'),
        ("a.csv", 'eng,deu,"One, two.","Eins, zwei."\neng,deu,Score,Punkte\n'),
        ("a.csv", "\neng;deu;One, two.;Eins, zwei.\neng;deu;Score;Punkte\n"),
    ],
)
def test_positions_mean_that_there_is_no_header(tmp_path, name, text):
    path = save(tmp_path / name, text)
    assert pairs(path, columns={"src_text": "3", "tgt_text": 4}) == [("One, two.", "Eins, zwei."), ("Score", "Punkte")]
    with pytest.raises(UserError, match="has no column 5"):
        pairs(path, columns={"src_text": "3", "tgt_text": "5"})


def test_positions_do_not_make_a_header_a_row(tmp_path):
    positions = {"src_text": "1", "tgt_text": "2"}
    assert pairs(save(tmp_path / "a.csv", "0,1,2\nid,one,eins\n"), columns=positions) == [("one", "eins")]
    with pytest.raises(UserError, match="starts with a header"):
        pairs(save(tmp_path / "b.tsv", "src\tmt\none\teins\n"), columns=positions)
    with pytest.raises(UserError, match="without a header, give each column's position"):
        pairs(save(tmp_path / "c.tsv", "one\teins\ntwo\tzwei\n"))


def test_tsv_that_pandas_quoted(tmp_path):
    import pandas as pd

    texts = ['The shop is called "Blue Door".', '"Stop, she said.', '"Yes"', '"', "a\tb", 'a\n\n"b"\nc', "plain"]
    rows = [(source, translation) for source in texts for translation in texts]
    pd.DataFrame(rows, columns=["src", "mt"]).to_csv(tmp_path / "a.tsv", sep="\t", index=False)
    assert pairs(tmp_path / "a.tsv") == rows


def test_a_quote_that_spans_rows_of_tsv_does_not_join_them(tmp_path):
    rows = [('"Stop, she said.', '"Halt, sagte sie.'), ('Now."', 'Jetzt."'), ("x", '"Ja'), ('"Yes"', 'Nein"')]
    assert pairs(save(tmp_path / "a.tsv", "src\tmt\n" + "".join(f"{a}\t{b}\n" for a, b in rows))) == rows


@pytest.mark.parametrize("second", [{"src": "Hello", "mt": "Hallo"}, {"SRC_TEXT": "Hello", "Tgt Text": "Hallo"}])
def test_rows_may_spell_their_columns_differently(tmp_path, second):
    import pandas as pd

    rows = [{"src_text": "a", "tgt_text": "b"}, second]
    lines = save(tmp_path / "a.jsonl", "\n".join(map(json.dumps, rows)))
    pd.DataFrame(rows).to_csv(tmp_path / "a.csv", index=False)
    for table in (rows, rows[::-1], lines, pd.DataFrame(rows), tmp_path / "a.csv"):
        assert sorted(files.read(table), key=str) == [{"src_text": "Hello", "tgt_text": "Hallo"}, rows[0]]


def test_a_text_under_an_unknown_key_is_refused_but_a_missing_one_is_null(tmp_path):
    rows = [{"id": "1", "src": "a", "mt": "b"}, {"id": "2", "src": "c"}, {"id": "3", "src": "d", "hyp": "e"}]
    assert pairs(rows[:2]) == [("a", "b"), ("c", None)]
    with pytest.raises(UserError, match="line 3 has no mt, but has hyp"):
        pairs(save(tmp_path / "a.jsonl", "\n".join(map(json.dumps, rows))))


@pytest.mark.parametrize(
    ("pair", "languages"),
    [
        ("en-de", ("en", "de")),
        ("en_de", ("en", "de")),
        ("EN-DE", ("EN", "DE")),
        ("ende", ("en", "de")),
        ("en → de", ("en", "de")),
        ("eng_Latn-deu_Latn", ("eng_Latn", "deu_Latn")),
        ("en-zh_CN", ("en", "zh_CN")),
        ("en_US_pt_BR", ("en_US", "pt_BR")),
        ("zh-Hant-en", ("zh-Hant", "en")),
        ("English-German", ("English", "German")),
    ],
)
def test_lp_gives_both_languages(pair, languages):
    rows = [{"lp": pair}, {"lp": None}, {"lp": "fr-it", "tgt_lang": "es"}]
    found = read(rows, Wanted(("src_lang", "tgt_lang")), src_lang="cs", tgt_lang="uk")
    assert files.values(found, "src_lang", "tgt_lang") == [languages, ("cs", "uk"), ("fr", "es")]


def test_an_unclear_lp_is_refused_and_a_log_probability_is_left_alone():
    for pair in ("en-zh-tw", "pt-BR", "de"):
        with pytest.raises(UserError, match="row 2: lp is"):
            files.read([{"lp": "en-de"}, {"lp": pair}])
    assert files.read([{"lp": -1.5}]) == [{"lp": -1.5}]


def test_comet_scores_json_is_a_table_of_systems(tmp_path):
    segments = [{"src": "One.", "mt": "Eins.", "COMET": 0.8}, {"src": "Two.", "mt": "Zwei.", "COMET": float("nan")}]
    rows = files.read(save(tmp_path / "a.json", json.dumps({"a.de": segments, "b.de": segments[:1]}, indent=4)))
    assert files.values(rows, "tgt_system", "doc_id", "tgt_text", "COMET") == [
        ("a.de", 1, "Eins.", 0.8),
        ("a.de", 2, "Zwei.", None),
        ("b.de", 1, "Eins.", 0.8),
    ]


def test_a_json_array_longer_than_the_readers_buffer(tmp_path):
    rows = [{"src_text": "ä" * (number % 700), "tgt_text": str(number)} for number in range(3000)]
    assert files.read(save(tmp_path / "a.json", json.dumps(rows))) == rows


def test_a_dataset_is_read_as_it_was_selected():
    datasets = pytest.importorskip("datasets")
    # Datasets 5.2 fails to work out a fingerprint under Arrow 27.
    dataset = datasets.Dataset(pa.Table.from_pylist(ROWS), fingerprint="rows")
    assert read(dataset.select([1, 0])) == ROWS[::-1]
    assert read(dataset.to_iterable_dataset()) == ROWS
    with pytest.raises(UserError, match="holds the splits train, test"):
        read(datasets.DatasetDict(train=dataset, test=dataset))
