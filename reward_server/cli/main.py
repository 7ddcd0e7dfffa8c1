"""The `reward-server` command. Each command imports its heavy parts itself, so that `--help` is quick."""

import itertools
import logging
import sys
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple

import typer
from typer.core import TyperGroup

from reward_server import __version__
from reward_server.cli import data, measuring, runs, scoring, serving
from reward_server.common.errors import UserError
from reward_server.common.files import raise_open_file_limit


class Command(NamedTuple):
    name: str
    runs: Callable[..., None] | typer.Typer
    summary: str
    example: str

    @property
    def example_line(self) -> str:
        return f"reward-server {self.name} {self.example}"


COMMANDS = {
    "To start": (
        Command("demo", serving.demo, "Score a few example answers, with no key.", "--profile choice"),
        Command("serve", serving.serve, "Serve rewards to a trainer.", "--profile mix.toml --journal journal"),
        Command("profiles", serving.profiles, "List the ways to reward, or show one.", "rubric_chat"),
    ),
    "Before a run": (
        Command("doctor", serving.doctor, "Check your judge and your data set.", "rows.jsonl --profile mix.toml"),
        Command("score", scoring.score, "Score a file of rollouts, with no server.", "rollouts.jsonl --profile math"),
        Command("estimate", scoring.estimate, "Work out what the judge will cost.", "rows.jsonl --rollouts 100000"),
        Command("probe", measuring.probe, "See whether a known reward hack pays.", "--profile rubric_chat"),
        Command("calibrate", measuring.calibrate, "Measure a judge against your labels.", "labelled.jsonl"),
        Command(
            "compare", measuring.compare, "See whether two judges teach the same.", "journal --judge big --judge small"
        ),
    ),
    "During and after a run": (
        Command("console", serving.console, "Look at a journal's runs in the browser.", "journal"),
        Command("audit", runs.audit, "Say whether each run is healthy or gamed.", "journal --html report.html"),
        Command("replay", runs.replay, "Try other penalties on a past run, for free.", "journal --profile gentle.toml"),
        Command("eval", scoring.evaluate, "Compare checkpoints by their answers.", "step-100.jsonl step-200.jsonl"),
    ),
    "For training data": (
        Command("export", runs.export, "Write a run's rollouts as a data set.", "journal --as pairs --out dpo.jsonl"),
        Command("data", data.app, "Clean supervised data.", "leaks sft.jsonl --drop --out clean.jsonl"),
    ),
}


class _ByUse(TyperGroup):
    """Lists the commands by when they are used, each with its example."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        for when, commands in COMMANDS.items():
            with formatter.section(when):
                for one in commands:
                    formatter.write(f"  {one.name:<11}{one.summary}\n{'':<15}$ {one.example_line}\n")


app = typer.Typer(
    cls=_ByUse,
    epilog="`reward-server COMMAND --help` lists a command's options.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in itertools.chain(*COMMANDS.values()):
    # \b keeps the example from being wrapped.
    epilog = f"\b\nExample:\n  {command.example_line}"
    if isinstance(command.runs, typer.Typer):
        app.add_typer(command.runs, name=command.name, epilog=epilog)
    else:
        app.command(command.name, epilog=epilog)(command.runs)


def _show_version(asked: bool) -> None:
    if asked:
        print(__version__)
        raise typer.Exit


@app.callback()
def _start(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Print the version.")] = False,
) -> None:
    """Rewards for GRPO training, from checks and LLM judges."""
    # INFO stays off, since httpx logs URLs at that level and a webhook's URL is a secret.
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)s %(message)s")


def main() -> None:
    """The entry point. It raises the process's limit on open files, which a library must not do."""
    raise_open_file_limit()
    try:
        app(prog_name="reward-server")
    except UserError as error:
        print(f"Error: {error}", file=sys.stderr)
        # 1 is left for a finding of `probe` or `doctor`.
        sys.exit(2)
