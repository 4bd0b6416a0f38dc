"""The command that ranks systems and tests their differences."""

from __future__ import annotations

from typing import Any

import qe_ray
from qe_ray.cli.metric_options import add_allow, add_direction, add_metrics, add_views
from qe_ray.cli.parser import Commands, add_reading
from qe_ray.console import say
from qe_ray.options import QUALITY_BANDS


def add_commands(commands: Commands) -> None:
    parser = commands.add(compare, "rank systems and test their differences")
    add_metrics(parser)
    parser.add_argument(
        "--baseline", metavar="SYSTEM", help="mark the scores that differ significantly from this system's"
    )
    parser.add_argument(
        "--format", choices=("text", "json", "csv", "latex"), help="csv and latex give a paper's table; default: text"
    )
    add_direction(parser)
    add_allow(parser)
    add_views(parser)
    bands = " ".join(map(str, QUALITY_BANDS))
    parser.add_argument(
        "--bands",
        nargs=3,
        type=float,
        metavar="X",
        help=f"the report's thresholds; default: {bands} for scores from 0 to 1, and otherwise their quartiles",
    )
    parser.add_argument(
        "--systems",
        nargs=2,
        metavar="NAME",
        help="the two systems that the report shows side by side; default: the best, and the baseline or second best",
    )
    add_reading(parser)


def compare(format: str = "text", **arguments: Any) -> None:
    from qe_ray.decisions.comparison_tables import as_json, as_text, signature_notes
    from qe_ray.decisions.paper_table import as_csv, as_latex

    comparison = qe_ray.compare(**arguments)
    print({"text": as_text, "json": as_json, "csv": as_csv, "latex": as_latex}[format](comparison))
    if format == "csv":  # CSV has no place for the signatures
        for note in signature_notes(comparison):
            say(note)
