from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import pyarrow as pa

from qe_ray.errors import UserError
from qe_ray.options import ReadOptions, ScoreOptions
from qe_ray.scoring.job import score_tables
from qe_ray.scoring.placement import make_recipe
from qe_ray.scoring.plan import Task
from qe_ray.signature import Signature
from qe_ray.stopwatch import Stopwatch
from qe_ray.tables.inputs import Input, TableLike
from qe_ray.tables.locations import Location, PathLike
from qe_ray.tables.outputs import OutputFolder, output_location
from qe_ray.tables.parquet import read_whole

SCORES = "scores.parquet"


def score(table: TableLike = None, output: PathLike | None = None, **options: Any) -> pa.Table:
    """The table's rows with `qe_score` and `flags`, also saved as `output`/scores.parquet.

    In place of a table, `sources`, `translations` and `references` may name plain text files. `keep` lists
    the columns to carry along. Other keywords are those of `ScoreOptions` and `ReadOptions`.
    """
    with scores_file(table, output, **options) as (file, _):
        return read_whole(file)


@contextmanager
def scores_file(
    table: TableLike = None,
    output: PathLike | None = None,
    *,
    sources: PathLike | None = None,
    translations: PathLike | Sequence[PathLike] | None = None,
    references: PathLike | None = None,
    keep: Sequence[str] | None = None,
    **options: Any,
) -> Iterator[tuple[Location, Signature]]:
    """The same without loading the result. With no `output`, the file lasts as long as the context."""
    if references is not None:
        options["use_reference"] = True
    scoring, reading = ScoreOptions.take(options), ReadOptions.take_last(options)
    if table is not None and not (sources or translations or references):
        table_input = Input.of(table, reading)
    elif isinstance(sources, list | tuple):
        raise UserError("`sources` names a file. To score texts in memory, use qe_ray.Scorer().score(...).")
    elif table is None and sources and translations:
        systems = [translations] if isinstance(translations, str | os.PathLike) else translations
        table_input = Input.of_plain_text(sources, systems, references, reading)
    else:
        raise UserError("Give either tables, or plain text files with both -s and -t.")

    with ExitStack() as stack:
        location = output_location(stack.enter_context(tempfile.TemporaryDirectory()) if output is None else output)
        folder = OutputFolder(location, "score", table_input.files)
        folder.check([SCORES])
        recipe = make_recipe(scoring)
        if recipe.use_reference and table is None and references is None:
            raise UserError(f"{recipe.checkpoint.name} needs references here. Name their file with -r.")
        stack.enter_context(folder.held())
        kept = None if keep is None else (keep,) if isinstance(keep, str) else tuple(keep)
        task = Task(table_input, location / SCORES, keep=kept)
        score_tables([task], recipe, scoring, location, Stopwatch(), lambda: folder.begin([SCORES]))
        yield task.output, recipe.signature
