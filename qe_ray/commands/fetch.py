import os
import re
import shutil
from collections.abc import Mapping
from pathlib import Path

from qe_ray.console import say
from qe_ray.errors import UserError
from qe_ray.models.files import ORIGIN, file_digest
from qe_ray.models.protocol import Model
from qe_ray.models.registry import open_model
from qe_ray.options import BEAMS, COMETKIWI_22, ModelOptions, ReadOptions
from qe_ray.tables.columns import Wanted
from qe_ray.tables.inputs import Input
from qe_ray.tables.locations import Location, PathLike
from qe_ray.tables.output_folder import OutputFolder
from qe_ray.tables.outputs import atomic, output_location, write_json
from qe_ray.tables.parquet import signed
from qe_ray.tables.spool import spool_beside
from qe_ray.tables.writers import write_table


def fetch(
    *tables: PathLike,
    output: PathLike,
    model: PathLike | None = COMETKIWI_22,
    columns: Mapping[str, str] | None = None,
    src_lang: str | None = None,
    tgt_lang: str | None = None,
    encoding: str | None = None,
) -> list[str]:
    """Saves `output`/model and a Parquet copy of each table without its audio, for a machine with no network.

    Returns their paths.
    """
    reading, location = ReadOptions(encoding, columns or {}, src_lang, tgt_lang), output_location(output)
    copies = {_copy_name(table): Input.of(table, reading) for table in tables}
    if len(copies) < len(tables):
        raise UserError("Two of these tables would get the same name. Fetch them into different folders.")
    opened = None if model is None else _open(model)
    if opened and not opened.files:
        raise UserError(f"{opened.name} has no files to save. Pass --no-model.")
    model_files = opened.files if opened else {}
    inputs = [file for table_input in copies.values() for file in table_input.files]
    inputs += map(Location.of, model_files.values())
    model_names = [f"model/{name}" for name in (*model_files, ORIGIN)] if opened else []
    folder = OutputFolder(location, "fetch model", inputs)
    folder.check([*copies, *model_names])
    with folder.held():
        if opened:
            folder.begin(model_names)
            _save_model(opened, folder)
        for name, table_input in copies.items():
            with spool_beside(folder.file(name)) as spool:
                for batch in table_input.batches(Wanted(everything=True)):
                    spool.append(batch)
                OutputFolder(location, f"fetch {name}", inputs).begin([name])  # so that earlier tables stay
                write_table(folder.file(name), signed(spool.schema, table_input.signatures), spool)
    return [str(location / name) for name in (["model", *copies] if opened else copies)]


def _open(model: PathLike) -> Model:
    """A metric, or else a Whisper for `transcribe`."""
    options = ModelOptions(device="cpu")
    try:
        return open_model(model, options)
    except UserError:
        from qe_ray.models.whisper import WhisperModel, is_whisper

        if not is_whisper(os.fspath(model)):
            raise
        return WhisperModel(os.fspath(model), options, BEAMS)


def _save_model(model: Model, folder: OutputFolder) -> None:
    for name, path in model.files.items():
        with path.open("rb") as original, atomic(folder.file(f"model/{name}")) as copy:
            shutil.copyfileobj(original, copy, 1 << 22)
    if not Path(model.name).exists():
        digests = {name: file_digest(path) for name, path in model.files.items()}
        write_json(folder.file(f"model/{ORIGIN}"), {"hub_id": model.name, "digests": digests})
    say(f"Saved {model.name}")


def _copy_name(table: PathLike) -> str:
    """`train.parquet` for data/train-*, train.csv.gz or the folder train/."""
    stems = (re.split(r"[.*?\[]", part)[0].rstrip("-_") for part in reversed(os.fspath(table).split("/")))
    return next((stem for stem in stems if stem), "table") + ".parquet"
