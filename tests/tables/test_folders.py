from qe_ray.tables.folders import table_files
from qe_ray.tables.readers.formats import READERS


def test_a_folder_gives_its_files_of_every_readable_kind_but_plain_text(tmp_path):
    for number, suffix in enumerate(READERS):
        (tmp_path / f"part-{number}{suffix}").touch()
    assert [file.suffix for file in table_files(tmp_path)] == [suffix for suffix in READERS if suffix != ".txt"]
