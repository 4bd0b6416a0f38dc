"""The command that ranks systems and tests their differences."""

from __future__ import annotations

import json
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import qe_ray
from qe_ray.cli.metric_options import add_direction, add_metrics, add_views
from qe_ray.cli.parser import Commands, add_reading
from qe_ray.console import say
from qe_ray.decisions import comparison_tables as tables
from qe_ray.decisions import paper_table
from qe_ray.formatting import text_table
from qe_ray.options import QUALITY_BANDS

if TYPE_CHECKING:
    from qe_ray.decisions.comparison import Comparison


def add_commands(commands: Commands) -> None:
    parser = commands.add(compare, "rank systems and test their differences")
    add_metrics(parser)
    parser.add_argument("--baseline", metavar="SYSTEM", help="mark the scores that differ significantly from its own")
    parser.add_argument("--format", choices=_FORMATS, help="csv and latex give a paper's table; default: text")
    add_direction(parser)
    parser.add_argument(
        "--allow", nargs="+", metavar="FLAG", help="rank a system even if many of its rows have these flags"
    )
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
        "--systems", nargs=2, metavar="NAME", help="the two that the report shows side by side; default: the best two"
    )
    add_reading(parser)


def compare(format: str = "text", **arguments: Any) -> None:
    comparison = qe_ray.compare(**arguments)
    print(_FORMATS[format](comparison))
    if format == "csv":  # which has no place for them
        for note in tables.signature_notes(comparison):
            say(note)


def _as_text(comparison: Comparison) -> str:
    notes = tables.unranked_notes(comparison.systems.to_pylist()) + tables.signature_notes(comparison)
    if len(comparison.metrics) == 1 and comparison.against_baseline is None:
        table = tables.ranking_table(comparison, comparison.metrics[0])
    else:
        table = tables.metrics_table(comparison)
        notes.insert(0, tables.metrics_legend(comparison))
    return "\n".join([text_table(*table), "", *notes]).rstrip()


def _as_json(comparison: Comparison) -> str:
    result = {"systems": comparison.systems.to_pylist(), "tests": comparison.tests.to_pylist()}
    if comparison.against_baseline is not None:
        result["against_baseline"] = comparison.against_baseline.to_pylist()
    return json.dumps(result | {"metrics": list(map(asdict, comparison.metrics))}, indent=1)


_FORMATS = {"text": _as_text, "json": _as_json, "csv": paper_table.as_csv, "latex": paper_table.as_latex}
