"""The options of the commands that run a model."""

from __future__ import annotations

from typing import Any

from qe_ray import options
from qe_ray.cli.parser import Parser
from qe_ray.options import JobOptions, ModelOptions


def add_device(parser: Any) -> None:
    parser.add_argument("--device", choices=options.DEVICES, help="auto means a GPU if there is one, and on a cluster")
    parser.add_argument("--precision", choices=options.PRECISIONS, help="default: fp32 on a CPU, fp16 on a GPU")


def add_model(parser: Any, several: bool = False) -> None:
    kinds = "a Hub id, a folder, a .ckpt, chrf, bleu, mqm:NAME, da:NAME or package.module:Class"
    about = f"{kinds}; default: {options.COMETKIWI_22}"
    if several:
        parser.add_argument("--model", action="append", metavar="[NAME=]MODEL", help=f"can be repeated; {about}")
    else:
        parser.add_argument("--model", help=about)
    add_device(parser)
    parser.add_argument("--use-reference", action="store_true", help="give ref_text to a model that can do without")


def add_scoring(parser: Parser) -> None:
    group = parser.add_argument_group("scoring")
    add_model(group, several=True)
    group.add_argument("--engine", choices=options.ENGINES, help="comet runs unbabel-comet in the actors")
    group.add_argument(
        "--batch-tokens", type=int, metavar="N", help="tokens in a batch; default: chosen for the device"
    )
    group.add_argument(
        "--long", choices=options.LONG_ROWS, help="split scores a row that is too long for the model in pieces"
    )
    add_actors(group)
    add_llm(parser)


def add_actors(group: Any) -> None:
    group.add_argument("--actors", type=int, metavar="N", help="default: one for each GPU, or for each 8 CPUs")
    group.add_argument("--address", help="a Ray cluster to join, such as auto")
    group.add_argument(
        "--gpu-wait", type=float, metavar="SECONDS", help=f"for a cluster's first GPU; default: {JobOptions.gpu_wait}"
    )


def add_llm(parser: Parser) -> None:
    group = parser.add_argument_group("LLMs")
    group.add_argument("--llm-url", metavar="URL", help="of an OpenAI-compatible server; there is no default")
    group.add_argument(
        "--llm-concurrency", type=int, metavar="N", help=f"requests in flight; default: {ModelOptions.llm_concurrency}"
    )
    group.add_argument("--prompt", metavar="FILE", help="replaces the built-in prompt")
