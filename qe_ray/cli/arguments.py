"""Every command's arguments, under the names of its Python function's. Defaults live in those functions."""

from __future__ import annotations

import argparse
from typing import Any

import qe_ray
from qe_ray import options
from qe_ray.options import Grid, ScoreOptions

Parser = argparse.ArgumentParser

_TABLE = "Parquet, JSONL, CSV or TSV: files, folders, globs or URLs"
_FILE = "a .parquet, .jsonl, .csv or .tsv file, or .txt for the translations alone"
_CALIBRATION = "a calibration.json, or `paper` for the published widths"


def build_parser() -> Parser:
    parser = Parser(
        prog="qe-ray", description=(qe_ray.__doc__ or "").partition("\n")[0], epilog="Start with: qe-ray demo"
    )
    parser.add_argument("--version", action="version", version=f"qe-ray {qe_ray.__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, about: str, tables: str | None = "+") -> Parser:
        own = commands.add_parser(name, help=about, description=about, argument_default=argparse.SUPPRESS)
        if tables:
            own.add_argument("table", nargs=tables, metavar="TABLE", help=_TABLE)
        return own

    own = command("demo", "the whole job on a bundled sample, with an open model", None)
    _output(own, "DIR", f"default: {options.DEMO_OUTPUT}", required=False)
    own.add_argument("--device", choices=options.DEVICES)

    own = command("run", "the whole job: score, calibrate, evaluate and submit", None)
    own.add_argument("--train", nargs="+", metavar="TABLE", help="rows with human scores, to calibrate on")
    own.add_argument("--calibration", metavar="C", help=f"in place of --train: {_CALIBRATION}")
    own.add_argument("--dev", nargs="+", metavar="TABLE", help="rows with human scores, to evaluate on")
    own.add_argument("--test", nargs="+", metavar="TABLE", help="the rows to submit")
    _output(own, "DIR", "a folder or URL; running again resumes")
    _add(own, _primary, _grid, _scoring, _reading)

    own = command("score", "score tables, or plain text files as comet-score does", "*")
    _output(own, "DIR", "gets scores.parquet; running again resumes", required=False)
    own.add_argument("--keep", nargs="+", metavar="COLUMN", help="write only these of the input's columns")
    own.add_argument("--on-error", choices=options.ON_ERROR, help="skip gives an unscorable row a null and a flag")
    _add(own, _plain_text, _scoring, _reading)

    own = command("calibrate", "fit ties and intervals to human scores")
    _output(own, "FILE", "the calibration.json to write")
    own.add_argument("--languages", nargs="+", metavar="CODE", help="target languages; default: all")
    _add(own, _metric, _grid, _reading)

    own = command("submit", "write IWSLT 2026 submission files")
    own.add_argument("--calibration", required=True, metavar="C", help=_CALIBRATION)
    _output(own, "DIR", "gets the files")
    _add(own, _metric, _primary, _reading)

    own = command("evaluate", "measure agreement with human scores")
    own.add_argument(
        "-m", "--metric", nargs="+", action="extend", help="columns, FILEs or NAME=FILEs; default: qe_score"
    )
    own.add_argument("--calibration", metavar="C", help=f"show every variant: {_CALIBRATION}")
    own.add_argument("--format", choices=("text", "json", "csv", "latex"))
    _add(own, _views, _reading)

    own = command("verify", "check this engine against unbabel-comet and published scores", "*")
    own.add_argument("--rows", type=int, metavar="N", help="how many rows to compare; default: 64")
    _add(own, _model, _reference, _reading)

    own = command("fetch", "save a model and text-only tables for a machine with no network", "*")
    _output(own, "DIR", "gets model/ and a Parquet file for each table")
    own.add_argument("--model", help=f"default: {options.COMETKIWI_22}")
    own.add_argument("--no-model", dest="model", action="store_const", const=None, help="save tables only")
    _reading(own)

    own = command("compare", "rank systems and test their differences")
    own.add_argument("--bands", nargs=3, type=float, metavar="X", help="the report's thresholds; default: 0.5 0.7 0.8")
    own.add_argument(
        "--systems", nargs=2, metavar="NAME", help="the report's two systems side by side; default: the best"
    )
    _add(own, _metric, _views, _reading)

    own = command("rerank", "keep the best-scored candidate of each source")
    _output(own, "FILE", _FILE)
    _add(own, _metric, _reading)

    own = command("mbr", "keep each source's candidate of minimum Bayes risk")
    _output(own, "FILE", _FILE)
    _model(own, options.MBR_MODEL)
    _reading(own)

    own = command("filter", "keep the good rows of a corpus")
    _output(own, "FILE", _FILE)
    own.add_argument("--min-score", type=float, metavar="X", help="on the metric's own scale")
    own.add_argument("--top", type=float, metavar="SHARE", help="of each language pair, such as 0.25")
    _add(own, _metric, _reading)

    own = command("intervals", "add intervals on the human scale")
    own.add_argument("--calibration", required=True, metavar="C", help="a calibration.json")
    own.add_argument("--level", type=float, help="default: 0.9")
    _output(own, "FILE", "a .parquet, .jsonl, .csv or .tsv file")
    _add(own, _metric, _reading)
    return parser


def _add(parser: Parser, *groups: Any) -> None:
    for group in groups:
        group(parser)


def _output(parser: Parser, kind: str, about: str, required: bool = True) -> None:
    parser.add_argument("-o", "--output", required=required, metavar=kind, help=about)


def _metric(parser: Parser) -> None:
    parser.add_argument("-m", "--metric", help="a column, or a file with one number a line; default: qe_score")


def _primary(parser: Parser) -> None:
    parser.add_argument("--primary", choices=options.VARIANTS, help="the primary run; default: round")


def _views(parser: Parser) -> None:
    parser.add_argument("--by", metavar="COLUMN", help="also for each value of this column")
    parser.add_argument("--json", dest="format", action="store_const", const="json", help="print JSON")
    parser.add_argument(
        "--report", nargs="?", const="report.html", metavar="FILE", help="write an HTML page; default: report.html"
    )


def _grid(parser: Parser) -> None:
    parser.add_argument("--k-max", type=float, metavar="K", help=f"the widest ε to try, in σ; default: {Grid.k_max}")
    parser.add_argument("--k-step", type=float, metavar="K", help=f"default: {Grid.k_step}")


def _model(parser: Any, default: str = options.COMETKIWI_22) -> None:
    parser.add_argument("--model", help=f"a Hub id, a folder or a .ckpt; default: {default}")
    parser.add_argument("--device", choices=options.DEVICES, help="auto means a GPU if there is one, and on a cluster")
    parser.add_argument("--precision", choices=options.PRECISIONS, help="default: fp32 on a CPU, fp16 on a GPU")


def _reference(parser: Any) -> None:
    parser.add_argument("--use-reference", action="store_true", help="give ref_text to a model that can do without")


def _scoring(parser: Parser) -> None:
    group = parser.add_argument_group("scoring")
    _model(group)
    _reference(group)
    group.add_argument("--engine", choices=options.ENGINES, help="comet runs unbabel-comet in the actors")
    group.add_argument(
        "--batch-tokens", type=int, metavar="N", help="tokens in a batch; default: chosen for the device"
    )
    group.add_argument("--actors", type=int, metavar="N", help="default: one for each GPU, or for each 8 CPUs")
    group.add_argument("--address", help="a Ray cluster to join, such as auto")
    group.add_argument(
        "--gpu-wait", type=float, metavar="SECONDS", help=f"for a cluster's first GPU; default: {ScoreOptions.gpu_wait}"
    )


def _plain_text(parser: Parser) -> None:
    group = parser.add_argument_group("plain text, as for comet-score")
    group.add_argument("-s", "--sources", metavar="FILE")
    group.add_argument("-t", "--translations", nargs="+", action="extend", metavar="FILE", help="one system a file")
    group.add_argument("-r", "--references", metavar="FILE")
    group.add_argument(
        "--to_json", "--to-json", metavar="FILE", help="write each segment's score in comet-score's layout"
    )
    group.add_argument("--gpus", type=int, metavar="N", help="0 is --device cpu; N is --device cuda --actors N")
    group.add_argument("--batch_size", "--batch-size", help=argparse.SUPPRESS)
    group.add_argument("--quiet", "--only_system", dest="ignored", action="store_true", help=argparse.SUPPRESS)


class _ColumnMapping(argparse.Action):
    def __call__(self, parser: Parser, namespace: argparse.Namespace, value: Any, option: str | None = None) -> None:
        ours, _, theirs = value.partition("=")
        if not theirs:
            parser.error(f"--column takes OURS=YOURS, such as src_text=english; not {value!r}")
        setattr(namespace, self.dest, getattr(namespace, self.dest, {}) | {ours: theirs})


def _reading(parser: Parser) -> None:
    group = parser.add_argument_group("reading")
    group.add_argument(
        "--column", dest="columns", action=_ColumnMapping, metavar="OURS=YOURS", help="such as src_text=translation.en"
    )
    group.add_argument("--src-lang", metavar="CODE", help="for rows without a src_lang")
    group.add_argument("--tgt-lang", metavar="CODE", help="for rows without a tgt_lang")
    group.add_argument("--encoding", help="of text files; default: UTF-8")
