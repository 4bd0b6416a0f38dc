"""The command that ranks systems and tests their differences."""

from __future__ import annotations

import json
from typing import Any

import qe_ray
from qe_ray.cli.metric_options import add_metric, add_views
from qe_ray.cli.parser import Commands, add_reading
from qe_ray.decisions.comparison_tables import systems_table, tests_table
from qe_ray.formatting import text_table


def add_commands(commands: Commands) -> None:
    parser = commands.add(compare, "rank systems and test their differences")
    parser.add_argument(
        "--bands", nargs=3, type=float, metavar="X", help="the report's thresholds; default: 0.5 0.7 0.8"
    )
    parser.add_argument(
        "--systems", nargs=2, metavar="NAME", help="the report's two systems side by side; default: the best"
    )
    add_metric(parser)
    add_views(parser)
    add_reading(parser)


def compare(format: str = "text", **arguments: Any) -> None:
    comparison = qe_ray.compare(**arguments)
    systems, tests = comparison.systems.to_pylist(), comparison.tests.to_pylist()
    if format == "json":
        print(json.dumps({"systems": systems, "tests": tests}, indent=1))
    else:
        print(text_table(*systems_table(systems)), text_table(*tests_table(tests)), sep="\n\n")
