"""The commands that act on scores: compare, rerank, mbr, filter, explain and postedit."""

from typing import Any

import qe_ray
from qe_ray import options
from qe_ray.cli import arguments as shared
from qe_ray.cli.parser import Commands
from qe_ray.console import say
from qe_ray.formatting import text_table


def add_commands(commands: Commands) -> None:
    parser = commands.add("compare", "rank systems and test their differences", compare)
    shared.add_metric(parser, several=True)
    parser.add_argument("--baseline", metavar="SYSTEM", help="mark the scores that differ significantly from its own")
    shared.add_allow(parser)
    shared.add_views(parser)
    bands = " ".join(map(str, options.QUALITY_BANDS))
    about = f"the report's thresholds; default: {bands} for scores from 0 to 1, and otherwise their quartiles"
    parser.add_argument("--bands", nargs=3, type=float, metavar="X", help=about)
    about = "the two systems that the report shows side by side; default: the best, and the baseline or second best"
    parser.add_argument("--systems", nargs=2, metavar="NAME", help=about)
    shared.add_reading(parser)

    parser = commands.add("rerank", "keep the best-scored candidate of each source")
    shared.add_table_output(parser)
    shared.add_metric(parser, several=True)
    parser.add_argument("--calibration", metavar="C", help="pick by the combination in this calibration.json")
    shared.add_allow(parser)
    shared.add_reading(parser)

    parser = commands.add("mbr", "keep the candidate of each source that the others agree with most", tables="*")
    shared.add_plain_text(parser)
    shared.add_table_output(parser)
    shared.add_model(parser, default=options.MBR_MODEL)
    shared.add_allow(parser)
    parser.add_argument("--lower-is-better", nargs="+", metavar="score", help="says that a lower human score is better")
    shared.add_reading(parser)

    parser = commands.add("filter", "keep the good rows of a corpus", filter)
    shared.add_table_output(parser)
    parser.add_argument("--min-score", type=float, metavar="X", help="keep rows that score at least this")
    parser.add_argument("--max-score", type=float, metavar="X", help="keep rows that score at most this")
    parser.add_argument("--top", type=float, metavar="SHARE", help="keep this share (0 to 1) of each language pair")
    parser.add_argument("--unique", action="store_true", help="drop the repeats of a source and its translation")
    about = "the format of the files if -o is a folder, such as tsv or jsonl.gz; default: that of each input file"
    parser.add_argument("--format", metavar="ENDING", help=about)
    shared.add_metric(parser)
    shared.add_allow(parser)
    shared.add_reading(parser)

    parser = commands.add("explain", "weigh each word of a translation by how likely it is an error")
    shared.add_output(parser, "FILE", shared.TABLE_FILE_HELP)
    parser.add_argument("--worst", type=int, metavar="N", help="explain only the N rows with the worst scores")
    parser.add_argument("--fit", nargs="+", metavar="TABLE", help="choose the layers or heads on rows with human_spans")
    parser.add_argument("--layers", nargs="+", metavar="LAYER[.HEAD]", help="name them instead, as --fit prints them")
    shared.add_model(parser, default=f"the model that scored the table, or else {options.COMETKIWI_22}")
    shared.add_use_reference(parser)
    shared.add_metric(parser)
    shared.add_reading(parser)

    parser = commands.add("postedit", "have an LLM correct the rows that score badly, as further candidates")
    shared.add_output(parser, "FILE", f"{shared.TABLE_FILE_HELP}, to score and then rerank")
    parser.add_argument("--below", type=float, required=True, metavar="X", help="correct the rows that score worse")
    parser.add_argument("--model", required=True, metavar="NAME", help="what the server calls its model")
    shared.add_metric(parser)
    shared.add_llm(parser, url_required=True)
    shared.add_reading(parser)


def compare(format: str = "text", **arguments: Any) -> None:
    from qe_ray.decisions.comparison_tables import as_json, as_text, signature_notes
    from qe_ray.decisions.paper_table import as_csv, as_latex

    comparison = qe_ray.compare(**arguments)
    print({"text": as_text, "json": as_json, "csv": as_csv, "latex": as_latex}[format](comparison))
    if format == "csv":  # CSV has no place for the signatures
        for note in signature_notes(comparison):
            say(note)


def filter(**arguments: Any) -> None:
    counts = qe_ray.filter(**arguments).to_pylist()
    print(text_table(["outcome", "rows"], [[row["outcome"], f"{row['rows']:,}"] for row in counts]))
