"""The command line: arguments and terminal output, and no logic."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence

from qe_ray import console
from qe_ray.cli.arguments import build_parser
from qe_ray.errors import MismatchError, UserError

_MAY_NEED_PANDAS = ("demo", "run", "score", "verify")  # for Ray Data or unbabel-comet


class _WithoutPandas:
    """Arrow imports pandas wherever it can, which would be a third of a short command's time."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name)


def main(argv: Sequence[str] | None = None) -> int:
    arguments = vars(build_parser().parse_args(argv))
    if argv is None and arguments["command"] not in _MAY_NEED_PANDAS:
        sys.meta_path.insert(0, _WithoutPandas())
    from qe_ray.cli import handlers

    with console.attached():
        try:
            getattr(handlers, arguments.pop("command"))(**arguments)
            sys.stdout.flush()
        except UserError as error:
            console.say(f"qe-ray: error: {error}")
            return 2
        except MismatchError as mismatch:
            print(mismatch)
            return 1
        except KeyboardInterrupt:
            console.say("qe-ray: interrupted. With the same -o, the same command takes up the finished work.")
            return 130
        except BrokenPipeError:  # as under `| head`; Python would complain again at exit
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 141
    return 0
