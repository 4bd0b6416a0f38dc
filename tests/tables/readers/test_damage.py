"""However a file is damaged, it is read or refused with a message: never a traceback."""

import contextlib
import gzip
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import qe_ray
from qe_ray import UserError
from qe_ray.options import ReadOptions
from qe_ray.signature import Signature
from qe_ray.tables.columns import Wanted
from qe_ray.tables.inputs import Input
from qe_ray.tables.locations import Location
from qe_ray.tables.spool import to_bytes
from qe_ray.tables.writers import deliver
from tests.tables.files import COMPRESS, read, save
from tests.tables.readers.test_wmt import RATINGS
from tests.tables.readers.test_xml import TMX, WMT, XLIFF_1, XLIFF_2

ROWS = [
    {"lp": "en-de", "src_text": 'Say "no".', "tgt_text": f"Größe {number}", "qe_score": number / 4, "flags": ["copy"]}
    for number in range(4)
]
TEXT_FILES = {
    "array.json": json.dumps(ROWS, indent=1),
    "comet.json": json.dumps({"a": [{"src": "a", "mt": "b", "COMET": 0.5}] * 2}),
    "mqm.tsv": RATINGS,
    "a.tmx": TMX,
    "1.xlf": XLIFF_1,
    "2.xlf": XLIFF_2,
    "wmt.xml": WMT,
}
WRITTEN = ["a.parquet", "a.jsonl", "a.csv", "a.tsv", "a.xlsx", *(f"a.jsonl{suffix}" for suffix in COMPRESS)]
damages = st.lists(
    st.tuples(st.floats(0, 1, exclude_max=True), st.sampled_from(["flip", "cut", "drop", "insert"]), st.integers(0, 7)),
    min_size=1,
    max_size=3,
)


def damaged(content, changes):
    content = bytearray(content)
    for share, how, bit in changes:
        at = int(share * len(content))
        if how == "flip" and content:
            content[at] ^= 1 << bit
        elif how == "insert":
            content.insert(at, b'\0\t\n",<{\xff'[bit])
        else:
            del content[at : None if how == "cut" else at + 1 + bit]
    return content


@pytest.fixture(scope="module")
def whole_files(tmp_path_factory):
    folder, contents = tmp_path_factory.mktemp("whole"), {name: text.encode() for name, text in TEXT_FILES.items()}
    for name in WRITTEN:
        signatures = {"qe_score": Signature("model", "0" * 32, "fast", "fp32", False)}
        deliver(pa.Table.from_pylist(ROWS), signatures, Location.of(folder / name))
        contents[name] = (folder / name).read_bytes()
    return contents


@pytest.mark.parametrize("name", [*TEXT_FILES, *WRITTEN])
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(changes=damages, skip=st.booleans())
def test_a_damaged_file_is_read_or_refused(tmp_path, whole_files, name, changes, skip):
    (tmp_path / name).write_bytes(damaged(whole_files[name], changes))
    wanted = Wanted(("src_text", "tgt_text"), numbers=("qe_score",), everything=True)
    with contextlib.suppress(UserError):
        table = Input.of(tmp_path / name, ReadOptions(), skip_bad_lines=skip).read(wanted)
        assert len(table.to_pylist()) > 0
        assert to_bytes(table)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(changes=damages, skip=st.booleans())
def test_a_damaged_nbest_list_is_never_read_with_its_fields(tmp_path, changes, skip):
    content = b"".join(b"%d ||| Satz ||| F0= -1 ||| -1\n" % (line // 2) for line in range(4))
    files = save(tmp_path / "a.en", "One.\nTwo.\n"), save(tmp_path / "a.de", bytes(damaged(content, changes)))
    with contextlib.suppress(UserError):
        table = Input.of_plain_text(*files, None, ReadOptions(), skip_bad_lines=skip).read(Wanted(("tgt_text",)))
        assert not any(text.count("|||") > 1 for text in table["tgt_text"].to_pylist())


@pytest.mark.parametrize("suffix", [".gz", ".bz2", ".xz"])
def test_a_corrupt_archive_is_named(tmp_path, whole_files, suffix):
    (path := tmp_path / f"a.jsonl{suffix}").write_bytes(damaged(whole_files[path.name], [(0.5, "flip", 3)]))
    with pytest.raises(UserError, match="damaged"):
        read(path)


def test_one_changed_letter_in_a_zst_that_we_wrote_is_noticed(tmp_path):
    qe_ray.filter([{"src": "Hello", "mt": "Hallo", "qe_score": 1}], path := tmp_path / "a.csv.zst", min_score=0)
    path.write_bytes(path.read_bytes().replace(b"Hallo", b"Hullo"))  # so short a text is stored as it is
    with pytest.raises(UserError, match="damaged"):
        read(path)


@pytest.mark.parametrize("depth", [70, 900, 2000])
@pytest.mark.parametrize(("opening", "closing"), [("[", "]"), ('{"a":', "}")])
def test_deep_json_is_refused_by_line(tmp_path, depth, opening, closing):
    record = f'{{"qe_score": 1, "extra": {opening * depth}1{closing * depth}}}'
    for name, text in {"a.jsonl": '{"qe_score": 1}\n' + record, "a.json": f'[{{"qe_score": 1}},\n{record}]'}.items():
        with pytest.raises(UserError, match=r"(line|object) 2.*nested more than 32 deep"):
            qe_ray.filter(save(tmp_path / name, text), tmp_path / "kept.parquet", min_score=0)


NOT_UTF_8 = pa.array([b"a", b"\xff"]).view(pa.string())


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (pa.table([["a"], ["b"]], names=["mt", "mt"]), "two columns named mt"),
        (pa.table({"mt": NOT_UTF_8}), "row 2: mt holds bytes that are not UTF-8"),
        (pa.table({"notes": pa.ListArray.from_arrays([0, 1, 2], NOT_UTF_8)}), "row 2: notes holds bytes"),
        (pa.table({"mt": [b"\xff"]}), "not UTF-8"),
        *(
            (pa.table({"mt": ["a"]}, metadata={"qe_ray": stored}), "damaged qe_ray metadata")
            for stored in (b"\xff", "[]", '{"format": null}', '{"format": 2, "signatures": {"mt": 1}}', "[" * 5000)
        ),
    ],
)
def test_bad_arrow_is_refused_from_memory_and_from_parquet(tmp_path, table, message):
    pq.write_table(table, tmp_path / "a.parquet")
    for form in (table, tmp_path / "a.parquet"):
        with pytest.raises(UserError, match=message):
            read(form)


def test_half_a_character_from_python_is_refused_by_row():
    import pandas as pd

    texts = ["whole", "half \ud83d"]
    for table in ([{"mt": text} for text in texts], {"mt": texts}, pd.DataFrame({"mt": texts}, dtype=object)):
        with pytest.raises(UserError, match=r"row 2.*half of a character"):
            read(table)
    with pytest.raises(UserError, match="half of a character"):
        read([{texts[1]: 1}])
    with pytest.raises(UserError, match="two columns named mt"):
        read(pd.DataFrame([["a", "b"]], columns=["mt", "mt"]))


def test_damage_that_first_shows_as_odd_text_is_called_damage(tmp_path):
    text = "src,mt\n" + "".join(f"{row},Bäume\n" for row in range(9_000))
    stored = gzip.compress(text.encode(), compresslevel=0)  # which leaves the text's bytes as they are
    (path := tmp_path / "a.csv.gz").write_bytes(stored.replace("ä".encode(), b"\xff\xff", 1))
    with pytest.raises(UserError, match="damaged"):
        Input.of(path, ReadOptions()).read(Wanted(everything=True))
