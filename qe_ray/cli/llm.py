"""The command that has an LLM correct translations: postedit."""

from __future__ import annotations

from typing import Any

import qe_ray
from qe_ray.cli.metric_options import add_direction, add_metric
from qe_ray.cli.model_options import add_llm
from qe_ray.cli.parser import Commands, add_output, add_reading


def add_commands(commands: Commands) -> None:
    parser = commands.add(postedit, "have an LLM correct the rows that score badly, as further candidates")
    add_output(parser, "FILE", "a .parquet, .jsonl, .csv, .tsv or .xlsx file, to score and then rerank")
    parser.add_argument(
        "--below", type=float, required=True, metavar="X", help="correct rows that score worse than this"
    )
    parser.add_argument("--model", required=True, metavar="NAME", help="what the server calls its model")
    add_metric(parser)
    add_direction(parser)
    add_llm(parser)
    add_reading(parser)


def postedit(llm_url: str = "", **arguments: Any) -> None:
    qe_ray.postedit(llm_url=llm_url, **arguments)
