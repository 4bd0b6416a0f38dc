"""Each row's sound file: embedded in the column `audio`, or named there or in `audio_path`."""

import os
import posixpath
from pathlib import Path

import numpy as np
import pyarrow as pa
import xxhash

from qe_ray.console import say
from qe_ray.errors import UserError
from qe_ray.tables.columns import TEXT, is_audio, is_text, missing_column, with_columns
from qe_ray.tables.inputs import Input
from qe_ray.tables.locations import Location
from qe_ray.tables.sound import wav_of

AUDIO, AUDIO_PATH = "audio", "audio_path"
CLIP_KEY = "qe_ray:clip"  # a working column, which no output has: the hash of each row's clip, or null

_ROWS_NAMED = 10
_LARGEST_CLIP_BYTES = 1_000_000_000
_OBJECT_STORES = ("s3://", "gs://")  # a table must not be able to send qe-ray to any address on the web


class Clips:
    """The clips of one pass over a table. Rows are numbered from the start of that pass."""

    def __init__(self, table_input: Input) -> None:
        self._input = table_input
        self._keys_of_files: dict[str, str] = {}  # so that a file is hashed once, however many rows name it
        self._missing = 0

    def keyed(self, batch: pa.Table, first_row: int) -> pa.Table:
        """The batch as it is written: without embedded sound, or else with absolute paths, and with each clip's key.

        A row without a clip is refused, or under --on-error skip named.
        """
        if AUDIO not in batch.column_names and AUDIO_PATH not in batch.column_names:
            way_out = "A clip is read from audio or audio_path. Name your column with --column audio=YOUR_NAME."
            raise missing_column(self._input.name, AUDIO, self._input.column_names, way_out)
        keys: list[str | None] = []
        for index, row in enumerate(range(first_row, first_row + len(batch))):
            try:
                keys.append(self._key(self._clip(batch, index, row)))
            except UserError as problem:
                keys.append(None)
                self._reject(f"{self._input.where(row)} has no audio: {problem}")
        if embedded := [field.name for field in batch.schema if is_audio(field)]:
            batch = batch.drop_columns(embedded)  # any paths beside it are only labels, and stay as they are
        else:
            batch = self._with_absolute_paths(batch, first_row)
        return batch.append_column(CLIP_KEY, pa.array(keys, TEXT))

    def content(self, batch: pa.Table, index: int, row: int) -> bytes:
        """The sound file of the batch's row `index`, which is row `row` of the pass."""
        clip = self._clip(batch, index, row)
        return _read(clip) if isinstance(clip, Location) else bytes(clip)

    def contents(self, table: pa.Table) -> list[bytes]:
        """Every sound file of a small table that was read whole."""
        self.keyed(table, 0)  # names a row that has none
        return [self.content(table, row, row) for row in range(len(table))]

    def _with_absolute_paths(self, batch: pa.Table, first_row: int) -> pa.Table:
        """Such paths also lead to the clips from the output's folder."""
        for field in batch.schema:
            if field.name in (AUDIO, AUDIO_PATH) and is_text(field.type):
                paths = enumerate(batch[field.name].to_pylist(), first_row)
                absolute = [_absolute(path, self._input.file_of(row)) for row, path in paths]
                batch = with_columns(batch, {field.name: pa.array(absolute, field.type)})
        return batch

    def _reject(self, problem: str) -> None:
        if not self._input.skips_bad_lines:
            raise UserError(f"{problem} Correct that row, or pass --on-error skip to `score` or `transcribe`.")
        self._missing += 1
        if self._missing <= _ROWS_NAMED:
            say(problem)

    def _key(self, clip: memoryview | Location) -> str:
        if not isinstance(clip, Location):
            return clip_key(clip)
        if clip.label not in self._keys_of_files:
            self._keys_of_files[clip.label] = clip_key(_read(clip))
        return self._keys_of_files[clip.label]

    def _clip(self, batch: pa.Table, index: int, row: int) -> memoryview | Location:
        """Embedded sound comes first: the task's files also have an audio_path, but not the files that it names."""
        cell = batch[AUDIO][index] if AUDIO in batch.column_names else pa.NA
        members = dict(cell) if pa.types.is_struct(cell.type) and cell.is_valid else {"bytes": cell, "path": cell}
        if (embedded := _embedded(members)) is not None:
            return embedded
        paths = [batch[AUDIO_PATH][index]] if AUDIO_PATH in batch.column_names else []
        for path in (members.get("path", pa.NA), *paths):
            if is_text(path.type) and (name := (path.as_py() or "").strip()):
                return _located(name, self._input.file_of(row))
        raise UserError("it holds neither the bytes of a sound file nor a path to one.")


def clip_key(content: bytes | memoryview) -> str:
    """Finished parts depend on it, so it may never change."""
    return xxhash.xxh3_128_hexdigest(content)


def _embedded(members: dict[str, pa.Scalar]) -> memoryview | None:
    content, samples, rate = (members.get(name, pa.NA) for name in ("bytes", "array", "sampling_rate"))
    if content.is_valid and content.type in (pa.binary(), pa.large_binary(), pa.binary_view()):
        return memoryview(content.as_buffer())
    if not (samples.is_valid and rate.is_valid):
        return None
    try:
        values = np.asarray(samples.values, np.float64)
        if np.abs(values).max(initial=0) > 1:  # whole numbers, or louder than a file can hold
            values = values / np.abs(values).max()
        return memoryview(wav_of(values.reshape(len(values)), int(rate.as_py())))
    except (AttributeError, TypeError, ValueError, OverflowError, RuntimeError) as error:
        raise UserError("its `array` and `sampling_rate` are not one channel of samples and their rate.") from error


def _absolute(path: str | None, table: Location | None) -> str | None:
    if not (path and path.strip()):
        return path
    try:
        clip = _located(path.strip(), table)
    except UserError:  # it is no path, and the row is flagged
        return path
    return clip.path if clip.is_local else clip.label


def _located(name: str, table: Location | None) -> Location:
    """A path is relative to the table's folder. For a table in memory or in a pipe, that is the current folder."""
    if name.startswith(_OBJECT_STORES):
        return Location.of(name)
    if "://" in name or "\0" in name:
        raise UserError(
            f"{name[:200]!r} is neither a path nor in s3:// or gs://. Download the clip, and give its path."
        )
    if table is None or table.is_pipe:
        return Location.of(name)
    if table.is_local:
        return Location.of(Path(table.label).parent / os.path.expanduser(name))  # noqa: PTH111  # it never raises
    path = posixpath.normpath(f"{posixpath.dirname(table.path)}/{name}")
    return Location(table.fs, path, f"{posixpath.dirname(table.label)}/{name}")


def _read(file: Location) -> bytes:
    if not file.exists():
        raise UserError(f"{file} does not exist. A path is relative to the table's folder.")
    if file.is_local and not Path(file.path).is_file():
        raise UserError(f"{file} is not a regular file.")
    with file.open_as_stored() as stored:
        if (size := stored.seek(0, os.SEEK_END)) > _LARGEST_CLIP_BYTES:
            raise UserError(f"{file} is over 1 GB. Split it, or save it as FLAC.")
        stored.seek(0)
        return stored.read(size)
