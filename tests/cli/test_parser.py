"""No option of any command, today's or a later one, may drop a value that it is given twice."""

import argparse

import pytest

from qe_ray.cli import build_parser
from qe_ray.cli.arguments import add_table_output
from qe_ray.cli.parser import Commands, Parser


def commands():
    (subparsers,) = [action for action in build_parser()._actions if isinstance(action, argparse._SubParsersAction)]
    return subparsers.choices


def two_uses(action):
    """The option with one set of values, and with another. Switches have none."""
    if action.choices:
        first, second = map(str, list(action.choices)[:2])
    elif action.dest == "columns":
        first, second = "src_text=first", "src_text=second"
    else:
        first, second = ("first", "second") if action.type in (None, str) else ("1", "2")
    count = action.nargs if isinstance(action.nargs, int) else 1
    return [action.option_strings[0], *count * [first]], [action.option_strings[-1], *count * [second]]


def stored(parser, arguments, dest):
    for action in parser._actions:
        action.required = False
    try:
        return getattr(parser.parse_args(["rows.csv", *arguments] if parser.table else arguments), dest)
    except SystemExit:
        return "refused"


def dropping_options(parser):
    options = [action for action in parser._actions if action.option_strings and action.dest != "help"]
    for earlier in options:
        for later in (action for action in options if action.dest == earlier.dest):
            first, second = two_uses(earlier)[0], two_uses(later)[1]
            alone = [stored(parser, arguments, earlier.dest) for arguments in (first, second)]
            assert "refused" not in alone, (first, second)
            together = stored(parser, first + second, earlier.dest)
            adds_up = isinstance(together, list) and together == alone[0] + alone[1]
            if not (together == "refused" or adds_up or alone[0] == alone[1]):
                yield later.option_strings[-1]


@pytest.mark.parametrize("name", commands())
def test_a_repeated_option_adds_up_or_is_refused(name):
    assert list(dropping_options(commands()[name])) == []


def test_the_walk_finds_an_option_that_drops_a_value():
    parser = Parser()
    parser.add_argument("--safe")
    parser.add_argument("--careless", action=argparse._StoreAction)
    assert list(dropping_options(parser)) == ["--careless"]


@pytest.mark.parametrize(
    ("line", "table", "output"),
    [
        ("a.csv -o clean.en clean.de", ["a.csv"], ["clean.en", "clean.de"]),
        ("a.csv -o best.txt", ["a.csv"], "best.txt"),
        ("-o best.txt a*.csv b.csv", ["a*.csv", "b.csv"], "best.txt"),
    ],
)
def test_tables_stand_before_two_outputs_or_on_either_side_of_one(line, table, output):
    parser = Commands(Parser()).add("rerank", "")
    add_table_output(parser)
    arguments = parser.parse_args(line.split())
    assert (arguments.table, arguments.output) == (table, output)
    for mistake in ("-o best.txt", "-o clean.en clean.de a.csv"):
        with pytest.raises(SystemExit):
            parser.parse_args(mistake.split())


@pytest.mark.parametrize(("line", "meant"), [("scoer a.csv", "score"), ("score a.csv --device cdua", "cuda")])
def test_a_misspelt_command_or_choice_gets_a_suggestion(capsys, line, meant):
    with pytest.raises(SystemExit):
        build_parser().parse_args(line.split())
    assert f"maybe you meant '{meant}'?" in capsys.readouterr().err
