"""One table to score: reading it, checking it, and going through its rows again."""

import copy
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from qe_ray.errors import UserError
from qe_ray.models.protocol import LANGUAGE_FIELDS, Model
from qe_ray.scoring.columns import refuse_overwriting_columns
from qe_ray.tables.clips import AUDIO, AUDIO_PATH, CLIP_KEY, Clips
from qe_ray.tables.columns import TEXT_COLUMNS, Wanted, common_schema, conform, is_audio, refuse_long_segments
from qe_ray.tables.inputs import Input
from qe_ray.tables.locations import Location
from qe_ray.tables.spool import Spool


def wanted_by(models: Collection[Model]) -> Wanted:
    """The columns that these models and the flags read. Audio can take the place of src_text."""
    fields = [name for model in models for name in model.fields]
    texts = ["tgt_text"] if all(AUDIO in model.fields for model in models) else ["src_text", "tgt_text"]
    required = [name for name in (*texts, *fields) if name not in (AUDIO, *LANGUAGE_FIELDS)]
    optional = ["src_text", "tgt_system", "flags", *LANGUAGE_FIELDS]
    if AUDIO in fields:
        optional += [AUDIO, AUDIO_PATH]
    return Wanted(tuple(dict.fromkeys(required)), tuple(optional))


class Task:
    """A table, and where its scores go.

    The first pass over `batches` reads and checks the input. Later passes take the rows from `spool`, or
    read the input again if there is none. Where a model reads audio, the batches hold only each clip's key.
    """

    def __init__(
        self,
        table_input: Input,
        output: Location,
        models: Mapping[str, Model],
        spool: Spool | None,
        keep: Sequence[str] | None = None,
        required: tuple[str, ...] = (),
    ) -> None:
        self.input, self.output, self.keep = table_input, output, keep
        self.chosen_rows: np.ndarray | None = None  # a mask of the rows to score and write; all by default
        self.schema = pa.schema([])  # of the input
        self.written_schema = pa.schema([])  # of the output, once that is written
        self.language_codes: set[str] = set()  # as the table spells them
        self._models, self._spool, self._checked = models, spool, False
        self._reads_audio = any(AUDIO in model.fields for model in models.values())
        read = self._columns_read()
        self._wanted = Wanted(
            required=tuple(dict.fromkeys([*read.required, *required, *(keep or ())])),
            optional=read.optional,
            numbers=("score",) if "score" in required else (),
            everything=keep is None,
        )

    def batches(self) -> Iterator[pa.Table]:
        start = 0
        for batch in self._again() if self._checked else self._first_pass():
            yield batch if self.chosen_rows is None else batch.filter(self.chosen_rows[start : start + len(batch)])
            start += len(batch)

    def clips(self) -> Iterator[Callable[[], bytes]]:
        """For each of the chosen rows, a function that gives its sound file. This reads the input again."""
        table_input = copy.copy(self.input)  # a pass that ends early must not make `input` forget its rows
        clips, start = Clips(table_input), 0
        for batch in table_input.batches(self._wanted):
            for index, row in enumerate(range(start, start + len(batch))):
                if self.chosen_rows is None or self.chosen_rows[row]:
                    yield partial(clips.content, batch, index, row)
            start += len(batch)

    def where(self, row: int) -> str:
        """The file and line of the `row`th of the chosen rows."""
        return self.input.where(row if self.chosen_rows is None else int(np.flatnonzero(self.chosen_rows)[row]))

    def kept_columns(self, names: Sequence[str]) -> list[str]:
        if self.keep is None:
            return [name for name in names if name != CLIP_KEY]
        return list(dict.fromkeys(self.keep))

    # Transcription overrides the next two methods.

    def _columns_read(self) -> Wanted:
        return wanted_by(self._models.values())

    def _check(self, batch: pa.Table, first_row: int) -> None:
        if AUDIO in (self.keep or ()) and is_audio(batch.field(AUDIO)):
            raise UserError(f"{self.input.name} embeds its audio, which is never copied. Leave it out of --keep.")
        refuse_overwriting_columns(self.input, self.kept_columns(batch.column_names), self._models)

    def _first_pass(self) -> Iterator[pa.Table]:
        texts = [name for name in TEXT_COLUMNS if name in self._wanted.required]
        for batch, start in self._read():
            refuse_long_segments(batch, texts, self.input.where, start)
            self.schema = common_schema([self.schema, batch.schema])
            for name in set(LANGUAGE_FIELDS).intersection(batch.column_names):
                self.language_codes.update(filter(None, batch[name].unique().to_pylist()))
            if self._spool is not None:
                self._spool.append(batch)
            yield batch
        self._checked = True

    def _again(self) -> Iterator[pa.Table]:
        if self._spool is not None:
            return iter(self._spool)
        return (conform(batch, self.schema) for batch, _ in self._read())

    def _read(self) -> Iterator[tuple[pa.Table, int]]:
        """Each batch of the input, with the number of its first row."""
        clips, start = Clips(self.input), 0
        for batch in self.input.batches(self._wanted):
            self._check(batch, start)
            yield clips.keyed(batch, start) if self._reads_audio else batch, start
            start += len(batch)
