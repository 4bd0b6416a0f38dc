"""One table to score: reading it, checking it, and going through its rows again."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa

from qe_ray.models.protocol import LANGUAGE_FIELDS, Model
from qe_ray.scoring.columns import refuse_overwriting_columns
from qe_ray.tables.columns import TEXT_COLUMNS, Wanted, common_schema, conform, refuse_long_segments
from qe_ray.tables.inputs import Input
from qe_ray.tables.locations import Location
from qe_ray.tables.spool import Spool


class Task:
    """A table, and where its scores go.

    The first pass over `batches` reads and checks the input. Later passes take the rows from `spool`, or
    read the input again if there is none.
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
        fields = ["src_text", "tgt_text"]  # the flags need both, whatever the models read
        fields += [name for model in models.values() for name in model.fields if name not in LANGUAGE_FIELDS]
        self._wanted = Wanted(
            required=tuple(dict.fromkeys([*fields, *required, *(keep or ())])),
            optional=("tgt_system", "flags", *LANGUAGE_FIELDS),  # for the flags
            numbers=("score",) if "score" in required else (),
            everything=keep is None,
        )

    def batches(self) -> Iterator[pa.Table]:
        start = 0
        for batch in self._again() if self._checked else self._first_pass():
            yield batch if self.chosen_rows is None else batch.filter(self.chosen_rows[start : start + len(batch)])
            start += len(batch)

    def where(self, row: int) -> str:
        """The file and line of the `row`th of the chosen rows."""
        return self.input.where(row if self.chosen_rows is None else int(np.flatnonzero(self.chosen_rows)[row]))

    def kept_columns(self, names: Sequence[str]) -> list[str]:
        return list(names if self.keep is None else dict.fromkeys(self.keep))

    def _first_pass(self) -> Iterator[pa.Table]:
        texts, start = [name for name in TEXT_COLUMNS if name in self._wanted.required], 0
        for batch in self.input.batches(self._wanted):
            refuse_long_segments(batch, texts, self.input.where, start)
            refuse_overwriting_columns(self.input, self.kept_columns(batch.column_names), self._models)
            start += len(batch)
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
        return (conform(batch, self.schema) for batch in self.input.batches(self._wanted))
