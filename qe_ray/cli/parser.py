"""The parser that every command uses.

Arguments have the names of the Python functions' keywords. One that is left out is not passed on, so
defaults live in those functions.
"""

import argparse
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import qe_ray

_TABLE_HELP = "Parquet, JSON, CSV, TSV, .xlsx, TMX, XLIFF or WMT's files: paths, folders, globs, URLs, or - for a pipe"


class _Store(argparse.Action):
    """argparse keeps the last value of a repeated option. Here lists add up, and other repeats are refused."""

    adds_up = True

    def __call__(self, parser: Any, namespace: argparse.Namespace, values: Any, option: str | None = None) -> None:
        value = self.const if self.nargs == 0 else values
        earlier = getattr(namespace, self.dest, None)
        if option and hasattr(namespace, self.dest):
            if self.nargs in ("+", "*") and self.adds_up:
                value = [*(earlier or ()), *value]
            elif value != earlier:
                parser.error(f"{option} conflicts with an earlier option, and one of the two would be lost. Give one.")
        setattr(namespace, self.dest, value)


class OutputFiles(_Store):
    """One file, or two that belong together, which a second -o must not make up by accident."""

    adds_up = False


class ColumnMapping(argparse.Action):
    """Gathers each --column OURS=YOURS into one dictionary."""

    def __call__(self, parser: Any, namespace: argparse.Namespace, value: Any, option: str | None = None) -> None:
        ours, _, theirs = value.partition("=")
        mapping = getattr(namespace, self.dest, {})
        if not theirs:
            parser.error(f"--column takes OURS=YOURS, such as src_text=english; not {value!r}")
        if mapping.get(ours, theirs) != theirs:
            parser.error(f"--column names both {mapping[ours]} and {theirs} as {ours}. Give one.")
        setattr(namespace, self.dest, mapping | {ours: theirs})


class Parser(argparse.ArgumentParser):
    """A parser that never drops a value in silence. For a switch that sets a value, pass `nargs=0, const=...`."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(argument_default=argparse.SUPPRESS, suggest_on_error=True, **settings)
        self.register("action", None, _Store)
        self.register("action", "store", _Store)
        self.table: argparse.Action | None = None  # the TABLE argument
        self._needs_table = False

    def let_tables_follow_output(self) -> None:
        """Keeps `-o best.csv rows.csv` working although -o can take two files, and so would swallow the table."""
        if self.table and self.table.nargs == "+":
            self._needs_table, self.table.required = True, False

    def parse_known_args(self, args: Sequence[str] | None = None, namespace: Any = None) -> Any:  # type: ignore[override]
        arguments, unknown = super().parse_known_args(args, namespace)
        output = getattr(arguments, "output", None)
        if self.table and isinstance(output, list):
            if not getattr(arguments, "table", None) and not hasattr(arguments, "sources") and len(output) > 1:
                if len(output) > 2 and not _could_be_read(output[1]):
                    self.error(f"{output[1]} does not exist. If it is a second output, put the tables before -o.")
                output, arguments.table = output[:1], output[1:]
            arguments.output = output[0] if len(output) == 1 else output
        if self._needs_table and not hasattr(arguments, "table"):
            self.error("the following arguments are required: TABLE")
        return arguments, unknown


def _could_be_read(name: str) -> bool:
    return bool(re.search(r"^-$|://|[*?\[]", name)) or Path(name).exists()


class Commands:
    """The subcommands. `summaries` has a line about each, in the order in which they were added."""

    def __init__(self, parser: Parser) -> None:
        self._subparsers = parser.add_subparsers(
            dest="command", required=True, metavar="COMMAND", help=argparse.SUPPRESS
        )
        self.summaries: dict[str, str] = {}

    def add(
        self, name: str, summary: str, handler: Callable[..., None] | None = None, tables: str | None = "+"
    ) -> Parser:
        """`handler` takes the arguments as keywords and prints the result. Without one, `qe_ray.NAME` is called.

        `tables` is the `nargs` of the TABLE argument, or None for a command without one.
        """
        self.summaries[name] = summary
        parser = self._subparsers.add_parser(name, prog=f"qe-ray {name}", description=summary)
        parser.set_defaults(handler=handler or (lambda **arguments: getattr(qe_ray, name)(**arguments)))
        if tables:
            parser.table = parser.add_argument("table", nargs=tables, metavar="TABLE", help=_TABLE_HELP)
        return parser
