"""`reward-server compare`."""

import asyncio
from pathlib import Path
from typing import Annotated

import typer

from reward_server.cli.options import ConfigOption, JsonOption, ProfileOption, load_setup
from reward_server.cli.output import Report, money, number, show, table
from reward_server.common.errors import UserError

_FIGURES = {
    "order_agreement": "Pairs of a group in the same order",
    "agreement": "Equal grades",
    "kappa": "Equal grades beyond chance (kappa)",
    "reward_correlation": "Correlation of the rewards",
}


def compare(
    source: Annotated[Path, typer.Argument(help="A data file or a journal.")],
    judge: Annotated[list[str] | None, typer.Option(help="A judge's name. Give it twice to compare two.")] = None,
    prompt: Annotated[list[str] | None, typer.Option(help="A prompt's name. Give it twice to compare two.")] = None,
    pooling: Annotated[list[str] | None, typer.Option(help="`rollout` or `group`, likewise.")] = None,
    groups: Annotated[int, typer.Option(min=1, help="Judge a sample of at most this many groups.")] = 500,
    profile: ProfileOption = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Say whether two judges, prompts or pooling modes would teach the same. One judge twice shows its noise."""
    from reward_server.workbench import comparison

    if not set(pooling or ()) <= {"rollout", "group"}:
        raise UserError("--pooling is `rollout` or `group`.")
    judges = ["default" if name in (None, "api") else name for name in _two(judge, "--judge")]
    setups = [load_setup(config, profile, name) for name in judges]
    sides = list(map(comparison.Side, setups, _two(prompt, "--prompt"), _two(pooling, "--pooling")))
    show(asyncio.run(comparison.compare(source, sides, groups)), as_json, _tables)


def _two(values: list[str] | None, flag: str) -> list[str | None]:
    if len(values or ()) > 2:
        raise UserError(f"Give {flag} at most twice.")
    return [values[0], values[-1]] if values else [None, None]


def _tables(report: Report) -> None:
    def within(name: str) -> str:
        return " to ".join(map(number, report["intervals"][name] or ())) or "-"

    table(
        [f"{report['n']:,} rollouts", ">value", "95% interval"],
        ([t, number(report[n]), within(n)] for n, t in _FIGURES.items()),
    )
    keys = ("name", "model", "prompt", "pooling", "calls")
    table([*keys, ">cost"], ([*(j[key] or "-" for key in keys), money(j["cost"])] for j in report["judges"]))
    if disputes := [(one, one["grades"][0]) for one in report["disputes"]]:
        rows = ([one["id"] or "-", g["text"][:70], f"{g['grade']:g}", f"{g['second_grade']:g}"] for one, g in disputes)
        table(["worst disputes", "item", ">first", ">second"], rows)
    print(
        "GRPO learns from the order within a group. Compare the first figure with what one judge gets against itself."
    )
