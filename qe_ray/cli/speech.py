"""The command that starts from audio: transcribe."""

from __future__ import annotations

from typing import Any

import qe_ray
from qe_ray import options
from qe_ray.cli.model_options import add_actors, add_device
from qe_ray.cli.parser import Commands, add_output, add_reading
from qe_ray.console import say


def add_commands(commands: Commands) -> None:
    parser = commands.add(transcribe, "fill src_text from each row's audio, with Whisper")
    add_output(parser, "DIR", "gets transcribed.parquet; running again resumes")
    parser.add_argument(
        "--on-error", choices=options.ON_ERROR, help="skip gives a missing or damaged clip a null and a flag"
    )
    group = parser.add_argument_group("transcribing")
    group.add_argument("--model", help=f"a Whisper's Hub id or folder; default: {options.WHISPER}")
    group.add_argument("--beams", type=int, metavar="N", help=f"1 is greedy, and faster; default: {options.BEAMS}")
    add_device(group)
    add_actors(group)
    add_reading(parser)


def transcribe(table: list[str], output: str, **arguments: Any) -> None:
    from qe_ray.commands.transcribe import TRANSCRIBED

    qe_ray.transcribe(table, output, **arguments, return_rows=False)
    say(f"Wrote {output.rstrip('/')}/{TRANSCRIBED}")
