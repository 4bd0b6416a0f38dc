import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pycld2
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import qe_ray
from qe_ray.tables.columns import with_columns
from qe_ray.tables.flags import batch_flags, table_flags
from qe_ray.tables.locations import Location
from qe_ray.tables.parquet import has_sealed_flags
from qe_ray.tables.text_flags import text_flags

SPANISH = "Nuestro tren volvió a llegar tarde."
CROATIAN = "Naš je vlak ponovno kasnio, pa smo morali čekati cijelo jutro na kolodvoru."


def flags_of(source, translation, language=None):
    return [flag for flag, rows in text_flags([source], [translation], languages=language).items() if rows[0]]


@pytest.mark.parametrize(
    ("source", "translation"),
    [
        ("The bakery opens at six.", "The bakery opens at six"),
        ("The bakery opens at six.", "  „THE  BAKERY opens at six“ !"),
        ("Don't go.", "Don ’ t go ."),
        ("面包店六点开门。", "面包店 六点 开门."),
        ("Café au lait", "Cafe\u0301 au lait"),
        ("See https://example.org for more", "See https://example.org for more"),
        ("是", "是"),
    ],
)
def test_a_copy_is_seen_through_case_punctuation_and_spacing(source, translation):
    assert flags_of(source, translation) == ["copy"]


@pytest.mark.parametrize(
    "text",
    [
        "12:30",
        "€ 3,50",
        "https://example.org/the/news/of/the/day",
        "example.com",
        "#love #weekendvibes",
        "@user12 😀",
        "someone@example.de",
        "...",
        "A320",
        "{name}",
        "<br/>",
        "%s",
        "↓️",
    ],
)
def test_what_needs_no_translation_gets_no_flag(text):
    assert flags_of(text, text, "de") == []


@pytest.mark.parametrize(("source", "translation"), [("Cafe", "Café"), ("किताब", "कातिब"), ("Room 12", "Room 13")])
def test_other_letters_or_digits_make_no_copy(source, translation):
    assert flags_of(source, translation) == []


def test_a_blank_text_is_empty():
    masks = text_flags(["a", "", "a", "a"], ["\u3000", "b", "b", "b"], ["c", "c", " ", "c"], "de")
    assert masks["empty"].tolist() == [True, True, True, False]
    assert not masks["copy"].any()


@pytest.mark.parametrize(
    ("translation", "language", "is_wrong"),
    [
        (SPANISH, "de", True),
        (SPANISH, "deu_Latn", True),
        (SPANISH, "Hebrew", True),
        (SPANISH, "kor_Hang", True),
        (f"\x00\x1f{SPANISH}\x85\ud800", "de", True),
        (SPANISH, "es-419", False),
        (SPANISH, None, False),
        (SPANISH, "ast", False),  # the identifier does not know Asturian
        (SPANISH, "no language!", False),
        (CROATIAN, "de", True),
        (CROATIAN, "bs", False),
        (CROATIAN, "sr", False),
        ("הרכבת שלנו שוב איחרה הבוקר.", "he", False),
        ("我們的火車又誤點了，所以我們遲到了。", "zh", False),
        ("點選這裡可選取全部頁面的物件", "zh_Hant", False),
        ("電車がまた遅れました。", "zh", True),
        ("Modifica password", "it", False),
        ("東京都知事選挙", "ja", False),
        ("main aaj subah office ke liye late ho gaya because of the train", "hi_Latn", False),
        ("„The Lord of the Rings and the Return of the King“ ist das Buch, das wir in diesem Jahr lesen.", "de", False),
    ],
)
def test_wrong_language(translation, language, is_wrong):
    assert ("wrong_language" in flags_of("Our train was late again.", translation, language)) == is_wrong


@settings(derandomize=True, deadline=None, max_examples=300, database=None)
@given(st.text(st.characters(), max_size=80))
def test_any_text_can_be_flagged(text):
    assert ("empty" in flags_of(text, text, "de")) == (not text.strip())


TEXTS = st.text("aAäß 0.„ﬁ\u0301\u3000是", max_size=5) | st.sampled_from([SPANISH, CROATIAN, f"„ {SPANISH.upper()}"])


@settings(derandomize=True, deadline=None, max_examples=150, database=None)
@given(st.lists(st.tuples(TEXTS, TEXTS, TEXTS, st.sampled_from(["de", "es", "", None])), max_size=12), st.booleans())
def test_clearing_rows_by_their_openings_changes_no_flag(rows, reference):
    rows += [(source, f" {source.upper()}", source, "hr") for source, *_ in rows]
    names = ("src_text", "tgt_text", "ref_text", "tgt_lang")
    sources, translations, references, languages = columns = [[row[at] for row in rows] for at in range(4)]
    masks = batch_flags(pa.table(columns, names), reference)
    expected = text_flags(sources, translations, references if reference else None, languages)
    assert {flag: list(mask) for flag, mask in masks.items()} == {flag: list(mask) for flag, mask in expected.items()}


def test_rates_on_real_translations(shared_data):
    for file in shared_data.glob("*.parquet"):
        table = pq.read_table(file)
        assert batch_flags(table)["wrong_language"].mean() <= 0.005
        assert batch_flags(with_columns(table, {"tgt_text": table["src_text"]}))["wrong_language"].mean() > 0.9


def test_text_flags_need_neither_arrow_nor_polars():
    script = "import sys; sys.modules.update(pyarrow=None, polars=None); import qe_ray.tables.text_flags as flags; "
    script += f"print(flags.text_flags(['a'], [{SPANISH!a}], None, 'de')['wrong_language'])"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[ True]\n"


@pytest.mark.parametrize(
    "stored",
    [
        [["copy", "truncated"], [], None],
        ['["copy", "truncated"]', "[]", ""],
        ["['copy' 'truncated']", "[]", None],  # as pandas writes an array to CSV
    ],
)
def test_stored_flags_are_read_back(stored):
    masks = table_flags(pa.table({"flags": stored}))
    assert {flag for flag, rows in masks.items() if rows.tolist() == [True, False, False]} == {"copy", "truncated"}


@pytest.mark.parametrize(
    "column",
    [
        ["marketing copy", "empty"],
        ["copy", "copy"],
        [["copy"], ["reviewed"]],
        [1, 0],
        [[1], []],
        [{"copy": 1}] * 2,
        [None] * 2,
    ],
)
def test_the_users_own_flags_are_not_read(column):
    table = pa.table({"flags": column, "src_text": ["Hello", "Bye"], "tgt_text": ["Hallo", "Bye"]})
    masks = table_flags(table, trust_stored=True)
    assert (masks["copy"].tolist(), masks["empty"].tolist()) == ([False, True], [False, False])


def test_scoring_seals_its_flags_until_the_file_is_written_again(tmp_path):
    qe_ray.score([{"src_text": "Hello", "tgt_text": "Hallo", "ref_text": "Hallo"}], tmp_path, model="chrf")
    file = tmp_path / "scores.parquet"
    assert has_sealed_flags(Location.of(file))
    pq.read_table(file).to_pandas().to_parquet(file)
    assert not has_sealed_flags(Location.of(file))


def test_every_language_of_the_identifier_can_be_a_target():
    targets = [
        code for name, code in pycld2.LANGUAGES if name in pycld2.DETECTED_LANGUAGES and code not in ("es", "gl")
    ]
    wrong = text_flags(["a"] * len(targets), [SPANISH] * len(targets), languages=targets)["wrong_language"]
    assert wrong.mean() > 0.9  # a close relative of Spanish gets the benefit of the doubt


def test_translations_without_a_source_text_are_flagged_too():
    masks = batch_flags(pa.table({"tgt_text": ["?", "", SPANISH], "tgt_lang": ["de"] * 3}))
    assert {flag: rows.nonzero()[0].tolist() for flag, rows in masks.items()} == {
        "empty": [1],
        "copy": [],
        "wrong_language": [2],
    }
