"""mt-metrics-eval's folders, and Google's MQM ratings."""

import pyarrow.parquet as pq
import pytest

from qe_ray import UserError
from qe_ray.tables.columns import Wanted
from tests.tables.files import read, save, values

FILES = {
    "sources/en-de.txt": "One.\nTwo.\n",
    "sources/zh-en.txt": "一\n",
    "documents/en-de.docs": "news\tdoc1\nspeech\tdoc2\n",
    "references/en-de.refA.txt": "A1\nA2\n",
    "references/en-de.refB.txt": "B1\nB2\n",
    "references/zh-en.refA.txt": "One\n",
    "system-outputs/en-de/sys.1.txt": "Eins.\nZwei.\n",
    "system-outputs/en-de/sys.2.txt": "1.\n\n",
    "system-outputs/zh-en/sys.1.txt": "1\n",
    "human-scores/en-de.mqm.seg.score": "sys.2\t-5\nsys.2\tNone\nsys.1\t0\nsys.1\t-1\n",
    "human-scores/en-de.mqm.sys.score": "sys.1\t-0.5\n",
    "human-scores/en-de.da.seg.score": "sys.1 90\nsys.1 80\n",
    "metric-scores/en-de/BLEU-refA.seg.score": "sys.1\t1\n",
}
RATED = Wanted(("score",), numbers=("score",), everything=True)
RATINGS = """system\tdoc\tdoc_id\tseg_id\trater\tsource\ttarget\tcategory\tseverity
a\ttalk\t1\t7\tr1\tThe door.\t<v>Der</v> Tür!\tFluency/Grammar\tMajor
b\ttalk\t1\t7\tr1\tThe door.\tDie Tür.\tNo-error\tNo-error
a\ttalk\t1\t7\tr1\tThe door.\tDer Tür<v>!</v>\tFluency/Punctuation\tMinor
a\ttalk\t1\t7\tr2\t<v>The</v> door.\tDer Tür!\tAccuracy/Omission\tMinor
a\ttalk\t1\t7\tr2\tThe door.\tDer  <v>Tür</v>!\tStyle/Awkward\tNeutral
c\ttalk\t1\t7\tr1\tThe door.\t<v>xx\tNon-translation!\tMajor
"""


@pytest.fixture
def folder(tmp_path):
    for name, text in FILES.items():
        save(tmp_path / name, text)
    return tmp_path


def test_a_folder_is_one_table_of_all_its_pairs(folder):
    rows = read(folder, RATED, columns={"score": "mqm", "ref_text": "refA"})
    assert values(rows, "tgt_lang", "tgt_system", "doc_id", "tgt_text", "ref_text", "score", "domain") == [
        ("de", "sys.1", 1, "Eins.", "A1", 0, "news"),
        ("de", "sys.1", 2, "Zwei.", "A2", -1, "speech"),
        ("de", "sys.2", 1, "1.", "A1", -5, "news"),
        ("de", "sys.2", 2, "", "A2", None, "speech"),
        ("en", "sys.1", 1, "1", "One", None, None),
    ]


def test_the_only_reference_and_kind_of_score_need_no_option(folder):
    for name in ("references/en-de.refB.txt", "human-scores/en-de.mqm.seg.score"):
        (folder / name).unlink()
    rows = read(folder, RATED)
    assert values(rows, "ref_text", "score") == [("A1", 90), ("A2", 80), ("A1", None), ("A2", None), ("One", None)]


@pytest.mark.parametrize(
    ("required", "columns", "message"),
    [
        ("score", {}, "several columns as score: da, mqm"),
        ("ref_text", {}, "--column ref_text=refA"),
        ("ref_text", {"ref_text": "refB"}, "zh-en in .* has no reference refB"),
        ("score", {"score": "esa"}, "no column esa. Its columns: da, mqm"),
    ],
)
def test_nothing_is_picked_in_silence(folder, required, columns, message):
    with pytest.raises(UserError, match=message):
        read(folder, Wanted((required,)), columns=columns)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("system-outputs/en-de/sys.2.txt", "1.\n", "sys.2.txt has 1 line"),
        ("human-scores/en-de.da.seg.score", "sys.1\t90\n", "1 score for sys.1"),
        ("human-scores/en-de.da.seg.score", "sys.1\t90\n" * 3, "3 scores for sys.1"),
    ],
)
def test_files_that_do_not_line_up_are_refused(folder, name, text, message):
    save(folder / name, text)
    with pytest.raises(UserError, match=message):
        read(folder)


def test_ratings_become_one_row_for_each_segment(tmp_path):
    rows = read(save(tmp_path / "mqm.tsv", RATINGS))
    assert values(rows, "tgt_system", "doc_id", "src_text", "tgt_text", "score") == [
        ("a", "7", "The door.", "Der Tür!", pytest.approx(-((5 + 0.1) + 1) / 2)),
        ("b", "7", "The door.", "Die Tür.", 0),
        ("c", "7", "The door.", "xx", -25),
    ]
    assert values(rows[0]["human_spans"], "start", "end", "text", "severity", "rater") == [
        (0, 3, "Der", "major", "r1"),
        (7, 8, "!", "minor", "r1"),
        (4, 7, "Tür", "neutral", "r2"),
    ]
    assert rows[1]["human_spans"] == []


def test_googles_ratings_give_the_published_scores(shared_data):
    rows = read(shared_data / "mqm_ted_ende.tsv")
    published = {
        (row["tgt_system"].removesuffix("-A"), row["doc_id"].rpartition("_")[2]): row
        for row in pq.read_table(shared_data / "wmt21_ted_ende_mqm.parquet").to_pylist()
    }
    assert len(rows) == len(published)
    expected = [published[key] for key in values(rows, "tgt_system", "doc_id")]
    assert values(rows, "src_text", "tgt_text") == values(expected, "src_text", "tgt_text")
    assert values(rows, "score") == pytest.approx(values(expected, "score"))
    spans = [(row["tgt_text"], span) for row in rows for span in row["human_spans"]]
    assert len(spans) == 4017  # the file's lines with <v> in the target
    assert all(text[span["start"] : span["end"]] == span["text"] for text, span in spans)
