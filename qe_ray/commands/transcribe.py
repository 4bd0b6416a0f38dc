import os
from collections.abc import Mapping

import pyarrow as pa

from qe_ray.models.whisper import WhisperModel
from qe_ray.options import BEAMS, WHISPER, JobOptions, ModelOptions, ReadOptions
from qe_ray.scoring.folder import held_folder
from qe_ray.scoring.placement import job_device
from qe_ray.scoring.transcripts import TranscriptionJob, TranscriptionTask
from qe_ray.tables.inputs import Input, TableLike
from qe_ray.tables.locations import PathLike
from qe_ray.tables.parquet import read_whole

TRANSCRIBED = "transcribed.parquet"


def transcribe(
    table: TableLike,
    output: PathLike | None = None,
    *,
    model: PathLike = WHISPER,
    beams: int = BEAMS,
    return_rows: bool = True,
    device: str = ModelOptions.device,
    precision: str | None = None,
    actors: int | None = None,
    address: str | None = None,
    gpu_wait: float = JobOptions.gpu_wait,
    on_error: str = JobOptions.on_error,
    columns: Mapping[str, str] | None = None,
    src_lang: str | None = None,
    tgt_lang: str | None = None,
    encoding: str | None = None,
) -> pa.Table:
    """The table's rows with each clip's transcript as `src_text`, also saved as `output`/transcribed.parquet.

    The clips come from the column `audio` or `audio_path`, and `model` is a Whisper's Hub id or folder. An earlier
    `src_text` is kept as `src_text_original`. With `return_rows=False` the result has its columns but no rows.
    """
    job_options = JobOptions(actors, address, gpu_wait, on_error)
    reading = ReadOptions(encoding, columns or {}, src_lang, tgt_lang)
    table_input = Input.of(table, reading, skip_bad_lines=on_error == "skip")
    model_options = ModelOptions(device=job_device(device, job_options), precision=precision)
    whisper = WhisperModel(os.fspath(model), model_options, beams)
    with held_folder(output, "transcribe", table_input, [whisper]) as folder:
        folder.check([TRANSCRIBED])
        task = TranscriptionTask(table_input, folder.file(TRANSCRIBED), whisper, folder.spool())
        job = TranscriptionJob([task], {"whisper": whisper}, job_options, folder)
        folder.begin([TRANSCRIBED])
        job.run()
        return read_whole(task.output) if return_rows else task.written_schema.empty_table()
