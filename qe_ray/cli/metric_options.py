"""The options of the commands that read scores."""

from __future__ import annotations

from qe_ray.cli.parser import Parser
from qe_ray.options import DEFAULT_REPORT


def add_metric(parser: Parser) -> None:
    parser.add_argument("-m", "--metric", help="a column or a file of scores; default: the column that `score` wrote")


def add_metrics(parser: Parser) -> None:
    parser.add_argument(
        "-m",
        "--metric",
        nargs="+",
        help="columns or files of scores, each with an optional NAME=; default: the columns that `score` wrote",
    )


def add_direction(parser: Parser) -> None:
    parser.add_argument(
        "--lower-is-better", nargs="+", metavar="NAME", help="metrics, or the human `score`, where lower is better"
    )
    parser.add_argument(
        "--higher-is-better",
        nargs="+",
        metavar="NAME",
        help="confirms the direction of metrics that run against the human scores",
    )


def add_allow(parser: Parser) -> None:
    parser.add_argument("--allow", nargs="+", metavar="FLAG", help="flags to disregard, such as copy or wrong_language")


def add_views(parser: Parser) -> None:
    parser.add_argument("--by", metavar="COLUMN", help="also give the results for each value of this column")
    parser.add_argument("--json", dest="format", nargs=0, const="json", help="print JSON")
    parser.add_argument(
        "--report", nargs="?", const=DEFAULT_REPORT, metavar="FILE", help="write an HTML page; default: %(const)s"
    )
