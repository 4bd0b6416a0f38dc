import gzip

import pyarrow as pa
import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

import qe_ray
from qe_ray import UserError
from qe_ray.tables.writers import deliver, table_target
from tests.tables.files import pairs, read, save, values

AWKWARD = [
    "- Wohin?",
    "=1+1",
    "'=1+1",
    "'-' is bad",
    "-' a",
    "''-' a",
    '"a ""b"""',
    '"Yes"',
    "<r>x</r>",
    "_x0041_",
    "007",
]
texts = st.lists(st.sampled_from([*"'\"=-@ ,;a1ü", *AWKWARD]), max_size=4).map("".join)


def write(output, **columns):
    deliver(pa.table(columns), {}, table_target(output, []))
    return output


@pytest.mark.parametrize("name", ["a.csv", "a.tsv", "a.jsonl.zst", "a.csv.bz2", "a.xlsx", "a.parquet"])
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=25)
@given(translations=st.lists(texts, min_size=1, max_size=20))
@example(translations=AWKWARD)
def test_what_was_written_reads_back(tmp_path, name, translations):
    path = write(tmp_path / name, doc_id=range(len(translations)), src_text=translations[::-1], tgt_text=translations)
    assert pairs(path) == list(zip(translations[::-1], translations, strict=True))


def test_tsv_is_unchanged_and_csv_is_guarded(tmp_path):
    table = {"src_text": ['Say "no".', '"Yes"'], "tgt_text": ["- Wohin gehst du?", "=1+1"]}
    lines = write(tmp_path / "a.tsv", **table).read_text().splitlines()
    assert lines[1:] == ['Say "no".\t- Wohin gehst du?', '"Yes"\t=1+1']
    assert write(tmp_path / "a.csv", **table).read_text().endswith(",'=1+1\n")


def test_the_apostrophes_of_other_peoples_csv_stay(tmp_path):
    own = ["'-' is not allowed", "'Tis true"]
    assert pairs(save(tmp_path / "a.csv", "src_text,tgt_text\r\n" + ",".join(own))) == [tuple(own)]
    assert pairs(save(tmp_path / "b.csv", "src,mt\n'- Where?,'- Wo?")) == [("'- Where?", "'- Wo?")]


def test_every_text_in_a_workbook_is_a_text_cell(tmp_path):
    import openpyxl  # another library than the one that wrote it

    texts = ["=1+1", "007", "2024-01-02", "https://example.org", "<r>x</r>"]
    path = write(tmp_path / "a.xlsx", tgt_text=texts, qe_score=[0.5] * 5, id=[2**60 + 1] * 5)
    rows = list(openpyxl.load_workbook(path).active.iter_rows(min_row=2))
    assert [[cell.value for cell in row] for row in rows] == [[text, 0.5, str(2**60 + 1)] for text in texts]
    assert {row[0].data_type for row in rows} == {"s"}


def test_two_outputs_stay_aligned(tmp_path):
    rows = [
        {"src": "One\ntwo.", "mt": "Eins,\r\nzwei.", "qe_score": 0.9},
        {"src": "Three.", "mt": "Dri.", "qe_score": 0.1},
        {"src": "Four.", "mt": "Vier.", "qe_score": 0.8},
    ]
    qe_ray.filter(rows, [tmp_path / "clean.en", tmp_path / "clean.de.gz"], min_score=0.5)
    assert (tmp_path / "clean.en").read_text() == "One two.\nFour.\n"
    assert gzip.decompress((tmp_path / "clean.de.gz").read_bytes()) == b"Eins, zwei.\nVier.\n"


@pytest.mark.parametrize(
    ("names", "text", "message"),
    [
        (["a.en", "a.en"], "x", "names .* twice"),
        (["a.csv", "b.csv"], "x", "two plain text files"),
        (["a.en", "a.de", "a.fr"], "x", "two plain text files"),
        (["a.en", "a.de"], "x", "src_text, which the table lacks"),
        (["a.parquet.gz"], "x", "compressed already"),
        (["a.xlsx"], "x" * 40_000, "over 32,767 characters in tgt_text of row 2"),
        (["a.tsv"], "x\r", "cannot hold the tab or line break"),
    ],
    ids=range(7),
)
def test_what_cannot_be_written_leaves_no_file(tmp_path, names, text, message):
    with pytest.raises(UserError, match=message):
        write([tmp_path / name for name in names], tgt_text=[text])
    assert not list(tmp_path.iterdir())


def test_five_thousand_columns_come_through(tmp_path):
    row = {"qe_score": 1.0} | {f"feature_{number}": str(number) for number in range(5000)}
    path = save(tmp_path / "a.csv", ",".join(row) + "\n" + ",".join(map(str, row.values())))
    qe_ray.filter(path, tmp_path / "b.tsv", min_score=0)
    assert values(read(tmp_path / "b.tsv"), *row) == [tuple(row.values())]
