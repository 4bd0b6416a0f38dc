"""The command line: arguments and terminal output, and no logic."""

import argparse
import atexit
import errno
import gc
import io
import os
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import qe_ray
from qe_ray import console
from qe_ray.cli import calibration, decisions, jobs, scoring
from qe_ray.cli.parser import Commands, Parser
from qe_ray.errors import MismatchError, UserError
from qe_ray.options import JUDGE_PREFIXES

_PURPOSES = {
    "the whole job": jobs,
    "run a model": scoring,
    "hold scores against human judgement": calibration,
    "act on scores": decisions,
}
_RESUMABLE = ("demo", "run", "score", "transcribe", "postedit")
_WITHOUT_A_MODEL = ("calibrate", "submit", "evaluate", "intervals", "compare", "rerank", "filter", "fetch", "postedit")


class _ShortCommand:
    """Spares a command two costs that would each be a fifth of its time.

    Arrow imports pandas wherever it can, and numba imports SciPy. And Python's garbage collector would go through
    the objects of NumPy, Arrow and Polars many times while they load.
    """

    def __enter__(self) -> None:
        sys.meta_path.insert(0, self)
        self._thresholds = gc.get_threshold()
        gc.set_threshold(500_000)

    def __exit__(self, *_: object) -> None:
        sys.meta_path.remove(self)
        gc.set_threshold(*self._thresholds)

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name in ("pandas", "scipy"):
            raise ModuleNotFoundError(name)


def build_parser() -> Parser:
    parser = Parser(
        prog="qe-ray",
        usage="qe-ray COMMAND [options]",
        description=(qe_ray.__doc__ or "").partition("\n")[0],
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"qe-ray {qe_ray.__version__}")
    commands, lines = Commands(parser), []
    for purpose, module in _PURPOSES.items():
        earlier = len(commands.summaries)
        module.add_commands(commands)
        added = list(commands.summaries.items())[earlier:]
        lines += [f"{purpose}:", *(f"  {name:<12}{summary}" for name, summary in added), ""]
    parser.epilog = "\n".join([*lines, "Start with `qe-ray demo`. `qe-ray COMMAND --help` lists a command's options."])
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a notebook's is not
        sys.stdout.reconfigure(encoding="utf-8", errors=sys.stdout.errors)  # a locale's may lack τ, or a system's name
    words = sys.argv[1:] if argv is None else argv
    arguments = vars(build_parser().parse_args(words or ["--help"]))
    command, handler = arguments.pop("command"), arguments.pop("handler")
    atexit.register(_skip_last_collection)
    with console.attached():
        try:
            with _ShortCommand() if _loads_no_model(command, arguments) else nullcontext():
                handler(**arguments)
            sys.stdout.flush()
        except UserError as error:
            console.say(f"qe-ray: error: {error}")
            return 2
        except MismatchError as mismatch:
            print(mismatch)
            return 1
        except KeyboardInterrupt:
            advice = " With the same -o, the same command resumes." if command in _RESUMABLE else ""
            console.say(f"qe-ray: interrupted.{advice}")
            return 130
        except BrokenPipeError:  # as under `| head`
            _discard_output()
            return 141
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            _discard_output()
            console.say(f"qe-ray: error: cannot write {error.filename or 'to standard output'}: the disk is full.")
            return 2
    return 0


def _loads_no_model(command: str, arguments: dict[str, Any]) -> bool:
    """A judge's model runs on its server."""
    if command == "score" and "model" in arguments:
        return all(name.rpartition("=")[2].startswith(JUDGE_PREFIXES) for name in arguments["model"])
    return command in _WITHOUT_A_MODEL


def _skip_last_collection() -> None:
    """At exit, the garbage collector would go through every library's objects.

    Those built with nanobind need it, or they print a list of leaks. One is Triton, which a GPU's kernels use.
    """
    if not any(metaclass.__module__ == "nanobind" for metaclass in type.__subclasses__(type)):
        gc.freeze()


def _discard_output() -> None:
    """Python would try to write it again at exit, and complain."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
