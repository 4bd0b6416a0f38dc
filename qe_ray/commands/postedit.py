"""Has an LLM correct the translations that score badly."""

import math
from collections.abc import Mapping

import pyarrow as pa

from qe_ray.console import say
from qe_ray.decisions.postediting import Candidates, marked_errors, weak_rows
from qe_ray.errors import UserError
from qe_ray.formatting import counted
from qe_ray.models.llm.assignments import PostEditing
from qe_ray.models.llm.model import LanguageModel
from qe_ray.options import JUDGE_PREFIXES, ModelOptions, ReadOptions
from qe_ray.scoring.corrections import request_corrections
from qe_ray.scoring.folder import held_folder
from qe_ray.tables.columns import refuse_long_segments, with_columns
from qe_ray.tables.direction import refuse_reversed
from qe_ray.tables.inputs import Input, TableLike
from qe_ray.tables.loaded import LoadedTable
from qe_ray.tables.locations import Location, PathLike
from qe_ray.tables.metrics import MetricLike, Names, chosen_metric
from qe_ray.tables.writers import deliver, table_target

_TEXTS = ("src_text", "tgt_text")


def postedit(
    table: TableLike,
    output: PathLike | None = None,
    *,
    below: float,
    model: str,
    llm_url: str,
    llm_concurrency: int = ModelOptions.llm_concurrency,
    prompt: PathLike | None = None,
    metric: MetricLike | None = None,
    lower_is_better: Names = (),
    higher_is_better: Names = (),
    columns: Mapping[str, str] | None = None,
    src_lang: str | None = None,
    tgt_lang: str | None = None,
    encoding: str | None = None,
) -> pa.Table:
    """The table's rows, and after each that scores worse than `below`, an LLM's correction as another candidate.

    `model` is the name that the server at `llm_url` knows. The result has no scores: give it to `score`, and
    then to `rerank`, which keeps a correction only if it scores better. The answers are kept beside `output`,
    so that the same call does not pay for them again. Without `output`, they are kept until the call succeeds.
    """
    if math.isnan(below):
        raise UserError("--below must be a number on the metric's scale, such as 0.7.")
    if model.startswith(JUDGE_PREFIXES):
        raise UserError(
            f"{model} is a judge. Give postedit the server's name alone: --model {model.partition(':')[2]}."
        )
    options = ModelOptions(llm_url=llm_url, llm_concurrency=llm_concurrency, prompt=prompt)
    editor = LanguageModel(PostEditing(), model, options)
    table_input = Input.of(table, ReadOptions(encoding, columns or {}, src_lang, tgt_lang))
    loaded = LoadedTable.read(table_input, chosen_metric(metric, table_input), _TEXTS, everything=True, allow_null=True)
    loaded = loaded.directed(lower_is_better, higher_is_better)
    refuse_reversed(loaded)
    refuse_long_segments(loaded.table, _TEXTS, loaded.where)
    target = table_target(output, [*loaded.files, *([Location.of(prompt)] if prompt else [])])
    if target and target.suffix == ".txt":
        raise UserError(f"{target} would lack the sources, which `score` needs. End its name in .parquet or .jsonl.")

    candidates, rows = Candidates(loaded), weak_rows(loaded, below)
    requests = with_columns(loaded.table.take(rows), {"errors": pa.array(marked_errors(loaded, rows), pa.string())})
    corrections = {}
    if len(rows):
        with held_folder(target and _answers_folder(target), "postedit", table_input, [editor]) as folder:
            answers = request_corrections(editor, requests, folder, lambda index: loaded.where(rows[index]))
        corrections = {int(row): text for row, text in zip(rows, answers, strict=True) if text is not None}

    edited = candidates.with_corrections(corrections)
    added = len(edited) - len(loaded)
    say(f"Added {counted(added, 'correction')}")
    if repeats := len(corrections) - added:
        say(f"Passed over {counted(repeats, 'answer')} that repeated an existing candidate")
    if candidates.left_out:
        say(f"Left out {', '.join(candidates.left_out)}, which the corrections lack. Score the result, then rerank it.")
    return deliver(edited, {}, target)


def _answers_folder(target: Location) -> Location:
    """The dot keeps a command that reads the output's folder from taking the answers for tables."""
    name = f".{target.name}.answers"
    return Location(target.fs, *(whole.removesuffix(target.name) + name for whole in (target.path, target.label)))
