from __future__ import annotations

import os
import re
import shutil
from pathlib import Path
from typing import Any

from qe_ray.console import say
from qe_ray.errors import UserError
from qe_ray.models.comet.checkpoint import ORIGIN, open_checkpoint
from qe_ray.options import COMETKIWI_22, ReadOptions
from qe_ray.tables.columns import Wanted
from qe_ray.tables.inputs import Input
from qe_ray.tables.locations import Location, PathLike
from qe_ray.tables.outputs import OutputFolder, atomic, output_location, write_json
from qe_ray.tables.parquet import signed
from qe_ray.tables.spool import spool_beside
from qe_ray.tables.writers import write_table


def fetch(
    *tables: PathLike, output: PathLike, model: str | os.PathLike[str] | None = COMETKIWI_22, **options: Any
) -> list[str]:
    """Saves `output`/model and a Parquet copy of each table without its audio, for a machine with no network.

    Returns their paths. Other keywords are those of `ReadOptions`.
    """
    reading, location = ReadOptions.take_last(options), output_location(output)
    sources = {_copy_name(table): Input.of(table, reading) for table in tables}
    if len(sources) < len(tables):
        raise UserError("Two of these tables would get the same name. Fetch them into different folders.")
    checkpoint = None if model is None else open_checkpoint(model)
    model_files = {f"model/{name}": path for name, path in checkpoint.files.items()} if checkpoint else {}
    inputs = [file for table_input in sources.values() for file in table_input.files] + list(
        map(Location.of, model_files.values())
    )
    names = [*sources, *model_files, *[f"model/{ORIGIN}"] * bool(checkpoint)]
    OutputFolder(location, "fetch", inputs).check(names)
    with OutputFolder(location, "fetch", inputs).held():
        if checkpoint:
            OutputFolder(location, "fetch model", inputs).begin(names[len(sources) :])
            for name, path in model_files.items():
                with path.open("rb") as original, atomic(location / name) as copy:
                    shutil.copyfileobj(original, copy, 1 << 22)
            if not Path(checkpoint.name).exists():
                write_json(location / f"model/{ORIGIN}", {"hub_id": checkpoint.name, "digests": checkpoint.digests})
            say(f"Saved {checkpoint.name}")
        for name, table_input in sources.items():
            with spool_beside(location / name) as spool:
                for batch in table_input.batches(Wanted(everything=True)):
                    spool.append(batch)
                OutputFolder(location, f"fetch {name}", inputs).begin([name])
                write_table(location / name, signed(spool.schema, table_input.signatures), spool)
    return [str(location / name) for name in ["model"] * bool(checkpoint) + list(sources)]


def _copy_name(table: PathLike) -> str:
    """`train.parquet` for data/train-*, train.csv.gz or the folder train/."""
    stems = (re.split(r"[.*?\[]", part)[0].rstrip("-_") for part in reversed(os.fspath(table).split("/")))
    return next((stem for stem in stems if stem), "table") + ".parquet"
