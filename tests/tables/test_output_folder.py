"""No file of the user's is replaced or removed, whichever name it has."""

import json
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import xxhash

import qe_ray
from qe_ray import UserError
from qe_ray.tables.locations import Location
from qe_ray.tables.output_folder import OutputFolder
from qe_ray.tables.outputs import write_text
from tests.helpers import Checksum, corpus


def write(path, *names):
    folder = OutputFolder(Location.of(path), "test", [])
    folder.begin(names)
    for name in names:
        write_text(folder.file(name), "ours")


def test_scores_that_the_user_has_added_a_column_to_are_not_replaced(tmp_path):
    scored = qe_ray.score(corpus(3), tmp_path, model=Checksum())
    pq.write_table(scored.append_column("checked", [[True] * 3]), tmp_path / "scores.parquet")  # with our metadata
    with pytest.raises(UserError, match=r"scores\.parquet .* has changed since"):
        qe_ray.score(corpus(3), tmp_path, model=Checksum())
    assert "checked" in pq.read_schema(tmp_path / "scores.parquet").names


def test_a_filtered_file_that_the_user_has_edited_is_not_replaced(rated, tmp_path):
    (tmp_path / "in").mkdir()
    pq.write_table(rated, tmp_path / "in" / "a.parquet")
    job = {"table": tmp_path / "in", "output": tmp_path / "out", "top": 0.5, "format": "tsv"}
    qe_ray.filter(**job)
    qe_ray.filter(**job)
    file = tmp_path / "out" / "a.tsv"
    file.write_text(edited := file.read_text().replace("source 60", "Source 60").replace("doc", "Doc"))
    with pytest.raises(UserError, match="has changed since"):
        qe_ray.filter(**job)
    assert file.read_text() == edited


@dataclass(eq=False)
class Interfering(Checksum):
    target: Path | None = None

    def load(self):
        self.target.write_text("mine")
        return self


def test_a_file_that_comes_while_the_job_runs_is_not_replaced_then_or_later(tmp_path):
    model = Interfering(target=tmp_path / "scores.parquet")
    for _ in range(2):
        with pytest.raises(UserError, match="was not written there by qe-ray"):
            qe_ray.score(corpus(3), tmp_path, model=model)
    assert model.target.read_text() == "mine"


def test_an_earlier_result_is_removed_only_if_it_is_unchanged(tmp_path):
    write(tmp_path, "a.txt", "b.txt", "c.txt")
    (tmp_path / "b.txt").write_text("mine")
    write(tmp_path, "c.txt")
    assert {file.name: file.read_text() for file in tmp_path.glob("*.txt")} == {"b.txt": "mine", "c.txt": "ours"}


def test_a_copy_of_the_folder_is_still_ours(tmp_path):
    write(tmp_path / "first", "a.txt")
    shutil.copytree(tmp_path / "first", tmp_path / "copy", copy_function=shutil.copyfile)
    write(tmp_path / "copy", "b.txt")
    assert [file.name for file in (tmp_path / "copy").glob("*.txt")] == ["b.txt"]


def test_a_receipt_as_the_manual_describes_it_holds_for_good(tmp_path):
    (tmp_path / ".qe-ray-receipts").mkdir()
    for name in ("format-1", xxhash.xxh3_128_hexdigest(b"a.txt\0old")):
        (tmp_path / ".qe-ray-receipts" / f".{name}").touch()
    (tmp_path / "a.txt").write_text("old")
    write(tmp_path, "a.txt")
    assert (tmp_path / "a.txt").read_text() == "ours"


def test_a_folder_of_the_first_release_is_taken_by_its_ledger_once(tmp_path):
    (tmp_path / ".qe-ray-files").write_text(json.dumps({"test": ["a.txt"], "other": ["b.txt", "c.txt"]}))
    for name in ("a.txt", "b.txt", "c.txt"):
        (tmp_path / name).write_text("old")
    write(tmp_path, "a.txt")
    (tmp_path / "c.txt").write_text("mine")
    write(tmp_path, "b.txt")
    with pytest.raises(UserError, match="has changed since"):
        write(tmp_path, "c.txt")


def test_a_named_output_does_not_take_the_place_of_a_pipe(rated, tmp_path):
    os.mkfifo(pipe := tmp_path / "kept.tsv")
    with pytest.raises(UserError, match="is a device or a pipe"):
        qe_ray.filter(rated, pipe, top=0.5)
    assert pipe.is_fifo()
