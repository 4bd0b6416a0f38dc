"""The scores of a job's distinct pairs, and the finished parts that keep them between runs."""

from __future__ import annotations

import time
import uuid

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from qe_ray.console import say
from qe_ray.models.comet.settings import XCOMET, Settings
from qe_ray.models.recipe import Recipe
from qe_ray.scoring.keys import KEY, keys_from_arrow
from qe_ray.tables.locations import Location
from qe_ray.tables.outputs import atomic, remove_unfinished
from qe_ray.tables.parquet import signed, stored_signatures

SPAN = pa.struct(
    {"start": pa.int32(), "end": pa.int32(), "text": pa.string(), "severity": pa.string(), "confidence": pa.float64()}
)
EXTRA_TYPES = {"mqm_score": pa.float64(), "error_spans": pa.list_(SPAN)}

_SAVE_SECONDS = 3  # between parts, at least, so that a fast job writes few files


def extra_columns(settings: Settings) -> list[str]:
    return ["mqm_score"] * (settings.family == XCOMET) + ["error_spans"] * bool(settings.span_labels)


def result_schema(settings: Settings) -> pa.Schema:
    always = {"key": pa.binary(KEY.itemsize), "qe_score": pa.float64(), "truncated": pa.bool_()}
    return pa.schema(always | {name: EXTRA_TYPES[name] for name in extra_columns(settings)})


class Results:
    def __init__(self, keys: np.ndarray, recipe: Recipe, folder: Location) -> None:
        """Takes up what earlier runs into `folder` finished."""
        self._keys = keys
        self._folder = folder / "parts" / recipe.signature.key
        self._schema = signed(result_schema(recipe.checkpoint.settings), {"qe_score": recipe.signature})
        self._position = np.full(len(keys), -1, np.int32)  # of each slot, in the kept tables
        self._kept = [self._schema.empty_table().drop_columns("key")]
        self.count = 0
        self._unsaved: list[pa.Table] = []
        self._saved_at = 0.0
        self._load()

    @property
    def pending(self) -> np.ndarray:
        return self._position < 0

    def add(self, table: pa.Table) -> int:
        """Returns how many of its pairs are new."""
        self._unsaved.append(table)
        if time.monotonic() - self._saved_at >= _SAVE_SECONDS:
            self.save()
        return self._keep(table)

    def save(self) -> None:
        unsaved, self._unsaved = [table for table in self._unsaved if len(table)], []
        if unsaved:
            part = pa.concat_tables(unsaved).replace_schema_metadata(self._schema.metadata)
            with atomic(self._folder / f"part-{uuid.uuid4().hex}.parquet") as file:
                pq.write_table(part, file, use_dictionary=False, write_page_checksum=True)
        self._saved_at = time.monotonic()

    def take(self, slots: np.ndarray) -> pa.Table:
        """Nulls for a slot without a score."""
        if len(self._kept) > 1:
            self._kept = [pa.concat_tables(self._kept).combine_chunks()]
        positions = self._position[slots]
        return self._kept[0].take(pa.array(positions, mask=positions < 0))

    def _keep(self, table: pa.Table) -> int:
        keys = keys_from_arrow(table["key"])
        slots = np.minimum(self._keys.searchsorted(keys), len(self._keys) - 1)
        new = (self._keys[slots] == keys) & (self._position[slots] < 0)
        slots, rows = np.unique(slots[new], return_index=True)
        self._position[slots] = np.arange(self.count, self.count + len(slots))
        self._kept.append(table.drop_columns("key").take(np.flatnonzero(new)[rows]))
        self.count += len(slots)
        return len(slots)

    def _load(self) -> None:
        if not self._folder.exists():
            return
        remove_unfinished(self._folder)
        with self._folder.reading():
            names = sorted(path.rpartition("/")[2] for path in self._folder.fs.ls(self._folder.path, detail=False))
        for part in (self._folder / name for name in names if name.startswith("part-")):
            with part.open() as file:
                content = file.read()
            try:
                table = pq.ParquetFile(pa.BufferReader(content), page_checksum_verification=True).read()
            except (pa.ArrowException, OSError):
                say(f"{part} is damaged, so its pairs will be scored again")
                continue
            stored_signatures(table.schema, str(part))
            self._keep(table.cast(self._schema))
