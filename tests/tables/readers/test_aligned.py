"""Plain text: n-best lists, samples and shards."""

import pytest

from qe_ray import UserError
from qe_ray.options import ReadOptions
from qe_ray.tables.inputs import Input
from tests.tables.files import EVERYTHING, save, values

NBEST = "0 ||| Eins. ||| F0= -1 ||| -1.5\n0 |||  ||| F0= -2 ||| -2 ||| 0-0\n1 ||| Zwei. ||| F0= -3 ||| -3\n"


@pytest.fixture(autouse=True)
def sources(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(tmp_path / "src.en", "One.\nTwo.\n")


def read(sources, translations, references=None, **options):
    return Input.of_plain_text(sources, translations, references, ReadOptions(), **options).read(EVERYTHING).to_pylist()


def test_an_nbest_list_loses_its_fields(tmp_path):
    rows = read("src.en", save(tmp_path / "nbest.de", NBEST), save(tmp_path / "ref.de", "1\n2\n"))
    assert values(rows, "doc_id", "src_text", "tgt_text", "ref_text", "decoder_score") == [
        (1, "One.", "Eins.", "1", -1.5),
        (1, "One.", "", "1", -2),
        (2, "Two.", "Zwei.", "2", -3),
    ]


def test_samples_follow_each_other(tmp_path):
    rows = read("src.en", save(tmp_path / "samples.de", "a\nb\nc\nd\n"), num_samples=2)
    assert values(rows, "src_text", "tgt_text") == [("One.", "a"), ("One.", "b"), ("Two.", "c"), ("Two.", "d")]


@pytest.mark.parametrize(
    ("text", "samples", "message"),
    [
        ("a\nb\nc\nd\n", None, "pass --num_samples 2"),
        ("a\nb\nc\n", 2, "src.en has 2 lines, out.de has 3 lines"),
        ("a\nb\nc\nd\ne\n", 2, "out.de has 5 lines"),
        ("", None, "out.de has 0 lines"),
        (NBEST.replace("1 |||  ", "").replace("\n1 |||", "\n0 |||"), None, "no translation of source 1"),
        (NBEST.replace("0 |||", "1 |||"), None, "no translation of source 0"),
        (NBEST + "2 ||| Drei. ||| F0= 0 ||| 0\n", None, "line 4 translates source 2"),
        (NBEST + NBEST, None, "line 4 goes back to source 0"),
        (NBEST + "Drei.\n", None, "line 4 does not start like the rest"),
        ("Eins.\n1 ||| Zwei. ||| F0= -3 ||| -3\n", None, "line 2 is a line of an n-best list"),
    ],
)
def test_lines_that_would_shift_are_refused(tmp_path, text, samples, message):
    save(tmp_path / "out.de", text)
    with pytest.raises(UserError, match=message):
        read("src.en", "out.de", num_samples=samples)


def test_a_glob_of_translations_is_several_systems(tmp_path):
    for name in ("10", "2"):
        save(tmp_path / "out" / f"{name}.de", "a\nb\n")
    assert values(read("src.en", "out/*.de"), "tgt_system") == ["out/2.de"] * 2 + ["out/10.de"] * 2


def test_globs_on_both_sides_are_shards_paired_by_name(tmp_path):
    for number in (1, 2, 10):
        save(tmp_path / f"part-{number}.en", f"source {number}\n")
        save(tmp_path / "de" / f"{number}.txt.gz", f"{number}\n")
    expected = [(1, "source 1", "1"), (2, "source 2", "2"), (3, "source 10", "10")]
    for translations in ("de/*", ["de/1.txt.gz", "de/10.txt.gz", "de/2.txt.gz"]):
        assert values(read("part-*.en", translations), "doc_id", "src_text", "tgt_text") == expected
    (tmp_path / "de" / "2.txt.gz").rename("de/3.txt.gz")
    with pytest.raises(UserError, match=r"No file of de/\* goes with part-2.en"):
        read("part-*.en", "de/*")


def test_a_second_reference_is_refused_as_such():
    with pytest.raises(UserError, match="-r takes one file"):
        read("src.en", "src.en", ["a", "b"])
