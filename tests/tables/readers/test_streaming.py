"""Pipes, skipped lines, and inputs that are long or wide."""

import json
import logging
import os
import threading
import tracemalloc

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from qe_ray import UserError
from qe_ray.options import ReadOptions
from qe_ray.tables.inputs import Input
from qe_ray.tables.readers.lines import MAX_LINE_CHARACTERS
from qe_ray.tables.readers.pieces import PIECE_BYTES
from tests.helpers import qe_ray_process
from tests.tables.files import EVERYTHING, TEXTS, read, save, values
from tests.tables.readers.test_xml import XLIFF_2

ROWS = [{"src_text": "One.", "tgt_text": "Eins."}, {"src_text": "Two.", "tgt_text": "Zwei."}]


def parquet_bytes(rows):
    pq.write_table(pa.Table.from_pylist(rows), sink := pa.BufferOutputStream())
    return sink.getvalue().to_pybytes()


@pytest.mark.parametrize(
    "content",
    [
        b"src\tmt\nOne.\tEins.\nTwo.\tZwei.\n",
        "\n".join(map(json.dumps, ROWS)).encode(),
        json.dumps(ROWS).encode(),
        XLIFF_2.encode(),
        parquet_bytes(ROWS),
    ],
    ids=["tsv", "jsonl", "json", "xliff", "parquet"],
)
def test_a_pipe_can_be_passed_over_twice(tmp_path, content):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[content], daemon=True).start()
    piped = Input.of(pipe, ReadOptions())
    assert "tgt_text" in piped.peek()[0]
    assert piped.read(TEXTS).to_pylist() == piped.read(TEXTS).to_pylist() == ROWS


def test_a_dash_is_standard_input(tmp_path):
    rows = "src\tmt\tqe_score\nOne.\tEins.\t0.9\nTwo.\tZwo.\t0.1\n"
    done = qe_ray_process("filter", "-", "--min-score", 0.5, "-o", tmp_path / "kept.txt", input=rows)
    assert "Read standard input: 2 rows" in done.stderr
    assert (tmp_path / "kept.txt").read_text() == "Eins.\n"
    with pytest.raises(UserError, match="standard input is named twice"):
        Input.of_plain_text("-", "-", None, ReadOptions())


LONG = b"x" * 1_000_001


@pytest.mark.parametrize(
    ("name", "lines"),
    [
        ("a.tsv", [b"src\tmt", b"a\t1", b"b\t2\t3", b"\xff\t4", b"c", LONG + b"\t5", b"d\t6"]),
        ("a.csv", [b"src,mt", b"a,1", b"b,2,3", b"\xff,4", b'"c"x,', LONG + b",5", b"d,6"]),
        (
            "a.jsonl",
            [
                *(b"", b'{"src":"a","mt":"1"}', b'{"src":', b'{"src":"\xff"}', b'{"src":"\\ud83d"}'),
                *(b'{"src":"%s"}' % LONG, b'{"src":"d","mt":"6"}'),
            ],
        ),
    ],
)
def test_skipped_lines_are_counted_and_named(tmp_path, caplog, name, lines):
    path = save(tmp_path / name, b"\n".join(lines))
    skipping = Input.of(path, ReadOptions(), skip_bad_lines=True)
    with caplog.at_level(logging.INFO, "qe_ray"):
        for _ in range(2):
            assert values(skipping.read(TEXTS).to_pylist(), "tgt_text") == ["1", "6"]
    assert (skipping.skipped_lines, skipping.where(1)) == (4, f"{path}, line 7")
    assert [caplog.text.count(f"{name}, line {number}") for number in range(2, 8)] == [0, 1, 1, 1, 1, 0]
    with pytest.raises(UserError, match=r"line [34]"):
        read(path)


def test_a_skipped_line_of_plain_text_shifts_no_other(tmp_path):
    files = save(tmp_path / "a.en", b"a\n\xff\nc\nd\n"), save(tmp_path / "a.de", b"1\n2\n\xff\n4\n")
    rows = Input.of_plain_text(*files, None, ReadOptions(), skip_bad_lines=True).read(EVERYTHING).to_pylist()
    assert values(rows, "doc_id", "src_text", "tgt_text") == [(1, "a", "1"), (4, "d", "4")]


def test_an_open_quote_is_not_skipped_with_the_rows_that_it_swallows(tmp_path):
    path = save(tmp_path / "a.csv", 'src,mt\na,"open\nb,2\nc,3\n')
    with pytest.raises(UserError, match="line 2: the quoting is broken"):
        Input.of(path, ReadOptions(), skip_bad_lines=True).read(TEXTS)


def test_an_overlong_line_is_never_held_whole(tmp_path):
    length = 8 * MAX_LINE_CHARACTERS
    with (path := tmp_path / "a.tsv").open("wb") as file:
        file.write(b"src\tmt\na\t1\n")
        file.seek(length)
        file.write(b"\nb\t2\n")
    tracemalloc.start()
    try:
        with pytest.raises(UserError, match="line 3 has over 32,000,000 characters"):
            read(path)
        assert len(Input.of(path, ReadOptions(), skip_bad_lines=True).read(TEXTS)) == 2
        assert tracemalloc.get_traced_memory()[1] < 0.75 * length
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("kind", ["tsv", "jsonl", "json", "tmx", "parquet", "arrow", "list", "plain"])
def test_batches_are_cut_by_bytes(tmp_path, kind):
    text, count = "x" * 20_000, 3 * PIECE_BYTES // 20_000
    rows = [{"src": text, "mt": "y"}] * count
    unit = f'<tu><tuv lang="en"><seg>{text}</seg></tuv><tuv lang="de"><seg>y</seg></tuv></tu>'
    contents = {
        "tsv": lambda: "src\tmt\n" + f"{text}\ty\n" * count,
        "jsonl": lambda: (json.dumps(rows[0]) + "\n") * count,
        "json": lambda: json.dumps(rows),
        "tmx": lambda: f'<tmx><header srclang="en"/><body>{unit * count}</body></tmx>',
        "parquet": lambda: parquet_bytes(rows),
    }
    if kind == "plain":
        files = save(tmp_path / "a.en", f"{text}\n" * count), save(tmp_path / "a.de", "y\n" * count)
        long_rows = Input.of_plain_text(*files, None, ReadOptions())
    elif kind in contents:
        long_rows = Input.of(save(tmp_path / f"a.{kind}", contents[kind]()), ReadOptions())
    else:
        long_rows = Input.of(rows if kind == "list" else pa.Table.from_pylist(rows), ReadOptions())
    assert max(batch.nbytes for batch in long_rows.batches(TEXTS)) < 1.5 * PIECE_BYTES
    assert long_rows.rows == count


def test_a_list_among_texts_is_refused_or_skipped(tmp_path):
    path = save(tmp_path / "a.jsonl", '{"src": "one", "mt": "eins"}\n{"src": "two", "mt": ["zwei", "2"]}\n')
    for table, place in (path, "line 2"), ({"src": ["one", "two"], "mt": ["eins", ["zwei", "2"]]}, "row 2"):
        with pytest.raises(UserError, match=f"{place}: mt holds a list"):
            Input.of(table, ReadOptions()).read(TEXTS)
    assert Input.of(path, ReadOptions(), skip_bad_lines=True).read(TEXTS)["tgt_text"].to_pylist() == ["eins"]
