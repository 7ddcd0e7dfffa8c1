"""`reward-server estimate`."""

from typing import Annotated

import typer

from reward_server.cli.options import ConfigOption, DataFileArgument, JsonOption, JudgeOption, ProfileOption, load_setup
from reward_server.cli.output import Report, money, show, table


def estimate(
    file: DataFileArgument,
    rollouts: Annotated[
        int | None, typer.Option(min=1, help="The run's rollouts in all; the file's by default.")
    ] = None,
    group_size: Annotated[int, typer.Option(min=1, help="Rollouts per prompt, where the file has one row each.")] = 8,
    profile: ProfileOption = None,
    judge: JudgeOption = "api",
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Work out what a run will cost, with no judge call."""
    from reward_server.workbench import estimate as estimating

    show(estimating.estimate(load_setup(config, profile, judge), file, rollouts, group_size), as_json, _tables)


def _tables(report: Report) -> None:
    ways = {"as set": report} | (
        {"with JUDGE_POOLING=group": report["pooled"]} if report["pooled"]["calls"] < report["calls"] else {}
    )
    table(
        [f"{report['rollouts']:,} rollouts", ">calls", ">input tokens", ">output tokens", ">cost"],
        (
            [name, *(f"{way[key]:,}" for key in ("calls", "input_tokens", "output_tokens")), money(way["cost"])]
            for name, way in ways.items()
        ),
    )
    print("Tokens are estimated from characters, with no prefix cache, retries, or thinking by the judge.")
    if report["made_up_responses"]:
        print(f"{report['made_up_responses']:,} rows have no response, so a short one was made up for each.")
    if report["cost"] is None:
        print("Set JUDGE_PRICE_INPUT and JUDGE_PRICE_OUTPUT for the cost.")
