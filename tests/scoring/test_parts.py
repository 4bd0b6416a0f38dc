import shutil
from pathlib import Path

import pyarrow.parquet as pq

import qe_ray
from qe_ray.models.registry import open_model
from qe_ray.options import OPEN_MODEL, ModelOptions
from qe_ray.scoring.parts import Parts
from qe_ray.tables.locations import Location
from tests.helpers import Checksum, corpus


def read_after_each_flip(parts, part):
    """Flips one bit in each byte in turn, and gives what is then read."""
    whole = part.read_bytes()
    for position in range(len(whole)):
        damaged = bytearray(whole)
        damaged[position] ^= 1 << position % 8
        part.write_bytes(damaged)
        yield list(parts.read())


def test_any_flipped_bit_means_scoring_again(tmp_path):
    qe_ray.score(corpus(5), tmp_path, model=Checksum())
    parts, (part,) = Parts(Location.of(tmp_path / "parts"), Checksum()), tmp_path.glob("parts/*/*")
    assert [len(table) for table in parts.read()] == [5]
    assert not any(read_after_each_flip(parts, part))


def test_a_flipped_bit_in_a_part_of_format_1_never_gives_a_wrong_score(tmp_path):
    """These have no hash of the whole file, so a flip that changes nothing that is read may pass."""
    stored = Path(__file__).parents[1] / "stored" / "1" / "part.parquet"
    parts = Parts(Location.of(tmp_path), open_model(OPEN_MODEL, ModelOptions(device="cpu")))
    Path(parts.folder.path).mkdir()
    part, expected = shutil.copy(stored, Path(parts.folder.path) / "part-0.parquet"), pq.read_table(stored)
    survivors = [table for tables in read_after_each_flip(parts, part) for table in tables]
    assert all(table.equals(expected) for table in survivors)
    assert len(survivors) < part.stat().st_size
