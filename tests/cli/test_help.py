import itertools

import pytest
import typer

from reward_server.cli.main import COMMANDS, app

ALL = list(itertools.chain(*COMMANDS.values()))


def test_the_help_lists_each_command_under_its_use_and_fits_a_terminal(command):
    text = command("--help").out
    places = [
        text.index(words) for when, group in COMMANDS.items() for words in (when, *(c.example_line for c in group))
    ]
    assert places == sorted(places) and max(map(len, text.splitlines())) <= 80
    assert {one.name for one in ALL} == set(typer.main.get_command(app).commands)


@pytest.mark.parametrize("one", ALL, ids=lambda one: one.name)
def test_each_command_shows_its_example_and_takes_its_arguments(command, one):
    assert one.example_line in command(one.name, "--help").out
    parser, words = typer.main.get_command(app), one.example_line.split()[1:]
    while hasattr(parser, "commands"):
        parser = parser.commands[words.pop(0)]
    assert parser.make_context(one.name, words).args == []
