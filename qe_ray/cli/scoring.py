"""The commands that run or fetch a model: score, transcribe, verify and fetch."""

import argparse
from typing import Any

import qe_ray
from qe_ray import options
from qe_ray.cli import arguments as shared
from qe_ray.cli.parser import Commands
from qe_ray.console import say
from qe_ray.errors import UserError


def add_commands(commands: Commands) -> None:
    parser = commands.add("score", "score tables, or plain text files as comet-score does", score, tables="*")
    shared.add_output(parser, "DIR", "gets scores.parquet; running again resumes", required=False)
    parser.add_argument("--keep", nargs="+", metavar="COLUMN", help="write only these of the input's columns")
    about = "`skip` passes over an unreadable line, and gives an unscorable row a null and a flag"
    parser.add_argument("--on-error", choices=options.ON_ERROR, help=about)
    about = "for a large corpus: workers write DIR/scores/NAME.parquet for each file"
    parser.add_argument("--per-file", action="store_true", help=about)
    _add_comet_score_options(shared.add_plain_text(parser))
    shared.add_scoring(parser)
    shared.add_reading(parser)

    parser = commands.add("transcribe", "fill src_text from each row's audio, with Whisper", transcribe)
    shared.add_output(parser, "DIR", "gets transcribed.parquet; running again resumes")
    about = "`skip` gives a missing or damaged clip a null and a flag"
    parser.add_argument("--on-error", choices=options.ON_ERROR, help=about)
    group = parser.add_argument_group("transcribing")
    group.add_argument("--model", help=f"a Whisper's Hub id or folder; default: {options.WHISPER}")
    about = f"the width of the search; 1 is greedy, and faster; default: {options.BEAMS}"
    group.add_argument("--beams", type=int, metavar="N", help=about)
    shared.add_device(group)
    shared.add_actors(group)
    shared.add_reading(parser)

    parser = commands.add("verify", "check a model's scores on this device and in this precision", verify, tables="*")
    parser.add_argument("--rows", type=int, metavar="N", help=f"how many to compare; default: {options.VERIFIED_ROWS}")
    shared.add_model(parser)
    shared.add_use_reference(parser)
    shared.add_reading(parser)

    parser = commands.add("fetch", "save a model and text-only tables for a machine with no network", fetch, tables="*")
    shared.add_output(parser, "DIR", "gets model/ and a Parquet file for each table")
    parser.add_argument("--model", help=f"a metric or a Whisper; default: {options.COMETKIWI_22}")
    parser.add_argument("--no-model", dest="model", nargs=0, const=None, help="save tables only")
    shared.add_reading(parser)


def _add_comet_score_options(group: Any) -> None:
    group.add_argument("-r", "--references", nargs="+", metavar="FILE", help="for a model that reads references")
    group.add_argument("--to_json", "--to-json", metavar="FILE", help="write each segment's score as comet-score does")
    group.add_argument("--gpus", type=int, metavar="N", help="0 is --device cpu; N is --device cuda --actors N")
    group.add_argument("--batch_size", "--batch-size", help=argparse.SUPPRESS)
    group.add_argument("--quiet", "--only_system", dest="ignored", action="store_true", help=argparse.SUPPRESS)


def score(table: list[str] | None = None, **arguments: Any) -> None:
    from qe_ray.cli import comet_score
    from qe_ray.commands.score import SCORES
    from qe_ray.tables.locations import Location
    from qe_ray.tables.parquet import read_whole, stored_signatures

    if table and "output" not in arguments:
        raise UserError("Say where the scores go, with -o DIR.")
    json_file = comet_score.translate_arguments(arguments, plain_text=not table)
    if arguments.get("per_file"):
        qe_ray.score(table, **arguments)
        say(f"The scores are in {arguments['output'].rstrip('/')}/scores")
        return
    scored = qe_ray.score(table, **arguments, return_rows="output" not in arguments)
    signatures = stored_signatures(scored.schema, "the scores")
    file = Location.of(arguments["output"]) / SCORES if "output" in arguments else None
    if not table:
        if file:
            scored = read_whole(file, None if json_file else comet_score.printed_columns(signatures))
        comet_score.print_results(scored, signatures, json_file)
    for metric, signature in signatures.items():
        print(signature if len(signatures) == 1 else f"{metric}\t{signature}")
    if file:
        say(f"Wrote {file}")
    elif not json_file:
        say("Add -o DIR or --to_json FILE to keep each segment's score")


def transcribe(output: str, **arguments: Any) -> None:
    from qe_ray.commands.transcribe import TRANSCRIBED

    qe_ray.transcribe(output=output, **arguments, return_rows=False)
    say(f"Wrote {output.rstrip('/')}/{TRANSCRIBED}")


def verify(**arguments: Any) -> None:
    from qe_ray.commands.verify import checks_table

    print(checks_table(qe_ray.verify(**arguments)))


def fetch(table: list[str] | None = None, **arguments: Any) -> None:
    print("\n".join(qe_ray.fetch(*table or (), **arguments)))
