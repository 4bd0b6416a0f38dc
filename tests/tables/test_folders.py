import pytest

from qe_ray import UserError
from qe_ray.options import ReadOptions
from qe_ray.tables.folders import table_files
from qe_ray.tables.inputs import Input
from qe_ray.tables.readers.formats import READERS
from tests.tables.files import TEXTS, read, save


def test_a_folder_gives_its_files_of_every_readable_kind_but_plain_text(tmp_path, caplog):
    caplog.set_level("INFO")
    for number, suffix in enumerate(READERS):
        (tmp_path / f"part-{number}{suffix}").touch()
    assert [file.suffix for file in table_files(tmp_path)] == [suffix for suffix in READERS if suffix != ".txt"]
    assert "Passed over 1 .txt file" in caplog.text


@pytest.mark.parametrize(
    ("name", "text"), [("a.jsonl", ""), ("a.json", "[]"), ("a.tmx", "<tmx/>"), ("a.csv", "src,mt\n")]
)
def test_a_file_without_rows_gives_one_empty_batch_when_read_by_itself(tmp_path, name, text):
    save(tmp_path / name, text)
    ((_, file),) = Input.of(tmp_path, ReadOptions()).each_file()
    assert [batch.to_pydict() for batch in file.batches(TEXTS)] == [{"src_text": [], "tgt_text": []}]
    with pytest.raises(UserError, match="has no rows"):
        read(tmp_path)
