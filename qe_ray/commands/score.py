from collections.abc import Mapping, Sequence

import pyarrow as pa

from qe_ray.errors import UserError
from qe_ray.options import COMETKIWI_22, JobOptions, ModelOptions, ReadOptions
from qe_ray.scoring.folder import held_folder
from qe_ray.scoring.job import Job
from qe_ray.scoring.models import ModelsLike, open_models
from qe_ray.scoring.per_file.job import score_per_file
from qe_ray.scoring.task import Task
from qe_ray.tables.inputs import Input, TableLike
from qe_ray.tables.locations import PathLike
from qe_ray.tables.parquet import read_whole

SCORES = "scores.parquet"


def score(
    table: TableLike = None,
    output: PathLike | None = None,
    *,
    model: ModelsLike = COMETKIWI_22,
    sources: PathLike | None = None,
    translations: PathLike | Sequence[PathLike] | None = None,
    references: PathLike | Sequence[PathLike] | None = None,
    num_samples: int | None = None,
    keep: Sequence[str] | None = None,
    per_file: bool = False,
    return_rows: bool = True,
    use_reference: bool = False,
    device: str = ModelOptions.device,
    precision: str | None = None,
    engine: str = ModelOptions.engine,
    batch_tokens: int | None = None,
    long: str = ModelOptions.long,
    llm_url: str | None = None,
    llm_concurrency: int = ModelOptions.llm_concurrency,
    prompt: PathLike | None = None,
    actors: int | None = None,
    address: str | None = None,
    gpu_wait: float = JobOptions.gpu_wait,
    on_error: str = JobOptions.on_error,
    columns: Mapping[str, str] | None = None,
    src_lang: str | None = None,
    tgt_lang: str | None = None,
    encoding: str | None = None,
) -> pa.Table:
    """The table's rows with `qe_score` and `flags`, also saved as `output`/scores.parquet.

    `model` is a name, a `Model` or a `Scorer`; or a list or dictionary of those, which gives a column each.
    In place of a table, `sources`, `translations` and `references` may name plain text files. `keep` lists
    the input's columns to carry along. With `return_rows=False` the result has its columns and signatures
    but no rows, which spares the memory for a large table.

    With `per_file`, each input file gets a file of its own under `output`/scores, and the result lists them.
    """
    reading = ReadOptions(encoding, columns or {}, src_lang, tgt_lang)
    job_options = JobOptions(actors, address, gpu_wait, on_error)
    kept = [keep] if isinstance(keep, str) else keep
    if isinstance(sources, list | tuple):
        raise UserError("`sources` names a file. To score texts in memory, use qe_ray.Scorer().score(...).")
    table_input = Input.of_table_or_plain_text(
        table, sources, translations, references, reading, num_samples=num_samples, skip_bad_lines=on_error == "skip"
    )
    model_options = ModelOptions(engine, device, precision, batch_tokens, long, llm_url, llm_concurrency, prompt)
    models = open_models(model, model_options, job_options, use_reference or references is not None)
    for each in models.values():
        if table is None and references is None and "ref_text" in each.fields:
            raise UserError(f"{each.name} needs references here. Name their file with -r.")

    if per_file and output is None:
        raise UserError("Say where the scores go, with -o DIR.")
    with held_folder(output, "score --per-file" if per_file else "score", table_input, models.values()) as folder:
        if per_file:
            several_names = isinstance(table, list | tuple) and len(table) > 1
            return score_per_file(table_input, folder, models, job_options, kept, from_common_folder=several_names)
        folder.check([SCORES])
        task = Task(table_input, folder.file(SCORES), models, folder.spool(), kept)
        job = Job([task], models, job_options, folder)
        folder.begin([SCORES])
        job.run()
        return read_whole(task.output) if return_rows else task.written_schema.empty_table()
