"""The arguments that several commands share. Each function adds some to a parser, or to a group of one."""

from typing import Any

from qe_ray import options
from qe_ray.calibration.variants import PRIMARY, VARIANTS, Grid
from qe_ray.cli.parser import ColumnMapping, OutputFiles, Parser
from qe_ray.options import JobOptions, ModelOptions

CALIBRATION_HELP = "a calibration.json, or `paper` for the published widths"
TABLE_FILE_HELP = "a .parquet, .jsonl, .csv, .tsv or .xlsx file"


def add_output(parser: Parser, kind: str, about: str, required: bool = True) -> None:
    parser.add_argument("-o", "--output", required=required, metavar=kind, help=about)


def add_table_output(parser: Parser) -> None:
    about = (
        f"{TABLE_FILE_HELP}; a .txt file for the translations alone; "
        "or two files, such as clean.en clean.de, for the sources and the translations"
    )
    parser.add_argument("-o", "--output", action=OutputFiles, nargs="+", required=True, metavar="FILE", help=about)
    parser.let_tables_follow_output()


def add_plain_text(parser: Parser) -> Any:
    """Returns their group."""
    group = parser.add_argument_group("plain text files, in place of TABLE")
    group.add_argument("-s", "--sources", nargs="+", metavar="FILE", help="a file, or a quoted glob of shards")
    about = "a file for each system, a file of samples, or an n-best list"
    group.add_argument("-t", "--translations", nargs="+", metavar="FILE", help=about)
    group.add_argument("--num_samples", "--num-samples", type=int, metavar="N", help="-t has N lines for each source")
    return group


def add_reading(parser: Parser) -> None:
    group = parser.add_argument_group("reading")
    about = "say which column is which, such as src_text=english, or src_text=3 for a table without a header"
    group.add_argument("--column", dest="columns", action=ColumnMapping, metavar="OURS=YOURS", help=about)
    group.add_argument("--src-lang", metavar="CODE", help="the source language of rows that state none")
    group.add_argument("--tgt-lang", metavar="CODE", help="the target language of rows that state none")
    group.add_argument("--encoding", help="the encoding of text files; default: UTF-8")


def add_device(group: Any) -> None:
    about = "default: auto, which takes a GPU if this machine has one, and always on a cluster"
    group.add_argument("--device", choices=options.DEVICES, help=about)
    group.add_argument("--precision", choices=options.PRECISIONS, help="default: fp32 on a CPU, 16 bits on a GPU")


def add_model(group: Any, default: str = options.COMETKIWI_22) -> None:
    group.add_argument("--model", help=f"a Hub id, a folder or a .ckpt; default: {default}")
    add_device(group)


def add_use_reference(group: Any) -> None:
    about = "also give ref_text to a model that works with or without a reference"
    group.add_argument("--use-reference", action="store_true", help=about)


def add_scoring(parser: Parser) -> None:
    group = parser.add_argument_group("scoring")
    about = (
        "a Hub id, a folder, a .ckpt, chrf, bleu, mqm:NAME, da:NAME or package.module:Class; "
        f"can be repeated; default: {options.COMETKIWI_22}"
    )
    group.add_argument("--model", action="append", metavar="[NAME=]MODEL", help=about)
    add_device(group)
    add_use_reference(group)
    group.add_argument("--engine", choices=options.ENGINES, help="`comet` scores with unbabel-comet's own code")
    group.add_argument("--batch-tokens", type=int, metavar="N", help="tokens in a batch; default: to suit the device")
    about = f"whether to cut a row that is too long for the model, or score it in pieces; default: {ModelOptions.long}"
    group.add_argument("--long", choices=options.LONG_ROWS, help=about)
    add_actors(group)
    add_llm(parser)


def add_actors(group: Any) -> None:
    about = "how many copies of the model run; default: one for each GPU, or for every 8 CPUs"
    group.add_argument("--actors", type=int, metavar="N", help=about)
    group.add_argument("--address", help="a Ray cluster to join, such as `auto`")
    about = f"how long to wait for a cluster's first GPU; default: {JobOptions.gpu_wait}"
    group.add_argument("--gpu-wait", type=float, metavar="SECONDS", help=about)


def add_llm(parser: Parser, url_required: bool = False) -> None:
    group = parser.add_argument_group("LLMs")
    about = "an OpenAI-compatible server, such as http://localhost:8000/v1; there is no default"
    group.add_argument("--llm-url", required=url_required, metavar="URL", help=about)
    about = f"how many requests to send at a time; default: {ModelOptions.llm_concurrency}"
    group.add_argument("--llm-concurrency", type=int, metavar="N", help=about)
    group.add_argument("--prompt", metavar="FILE", help="replaces the built-in prompt")


def add_metric(parser: Parser, several: bool = False) -> None:
    if several:
        about = "columns or files of scores, each with an optional NAME=; default: the columns that `score` wrote"
        parser.add_argument("-m", "--metric", nargs="+", help=about)
    else:
        about = "a column or a file of scores; default: the column that `score` wrote"
        parser.add_argument("-m", "--metric", help=about)
    add_direction(parser)


def add_direction(parser: Parser) -> None:
    about = "the metrics in which lower is better; name the column `score` for such human scores"
    parser.add_argument("--lower-is-better", nargs="+", metavar="NAME", help=about)
    about = "confirms the direction of metrics that run against the human scores"
    parser.add_argument("--higher-is-better", nargs="+", metavar="NAME", help=about)


def add_allow(parser: Parser) -> None:
    parser.add_argument("--allow", nargs="+", metavar="FLAG", help="flags to disregard, such as copy or wrong_language")


def add_views(parser: Parser) -> None:
    parser.add_argument("--by", metavar="COLUMN", help="also give the results for each value of this column")
    about = "csv and latex give one wide table, as for a paper; default: text"
    parser.add_argument("--format", choices=("text", "json", "csv", "latex"), help=about)
    parser.add_argument("--json", dest="format", nargs=0, const="json", help="short for --format json")
    about = "write an HTML page; default: %(const)s"
    parser.add_argument("--report", nargs="?", const=options.DEFAULT_REPORT, metavar="FILE", help=about)


def add_primary(parser: Parser) -> None:
    parser.add_argument("--primary", choices=VARIANTS, help=f"the primary run; default: {PRIMARY}")


def add_fitting(parser: Parser) -> None:
    parser.add_argument("--k-max", type=float, metavar="K", help=f"the widest ε to try, in σ; default: {Grid.k_max}")
    parser.add_argument("--k-step", type=float, metavar="K", help=f"the step in ε, in σ; default: {Grid.k_step}")
    about = "fit the combination without regard to which system made a translation"
    parser.add_argument("--no-system-mean", dest="system_mean", nargs=0, const=False, help=about)
