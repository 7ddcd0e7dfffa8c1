"""`reward-server calibrate`."""

import asyncio
from enum import StrEnum
from typing import Annotated

import typer

from reward_server.cli.options import ConfigOption, DataFileArgument, JsonOption, JudgeOption, load_setup
from reward_server.cli.output import Report, counted, number, show, table
from reward_server.common.errors import UserError

_FIGURES = ("precision", "recall", "f1", "half_share", "labelled_half_share", "reward_correlation")


class Pooling(StrEnum):
    ROLLOUT = "rollout"
    GROUP = "group"


def calibrate(
    file: DataFileArgument,
    profile: Annotated[list[str] | None, typer.Option(help="A Task 1 profile. Repeat it to compare.")] = None,
    prompt: Annotated[list[str] | None, typer.Option(help="A prompt for the profile. Repeat it to compare.")] = None,
    pooling: Annotated[list[Pooling] | None, typer.Option(help="A pooling mode. Repeat it to compare.")] = None,
    judge: JudgeOption = "api",
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Measure a judge and a prompt against rows with labelled `matches`."""
    from reward_server.workbench import calibration

    setups = [load_setup(config, [name], judge) for name in profile or ()] or [load_setup(config, None, judge)]
    if any("task2" in setup.chosen for setup in setups):
        raise UserError("calibrate measures Task 1. Give a --profile for that task, such as tm_only.")
    profiles = [setup.profiles()["task1"] for setup in setups]
    profiles = [setups[0].catalog.with_prompt(own, name) for own in profiles for name in prompt or [own.prompt]]
    modes = [mode.value for mode in pooling or ()]
    show(asyncio.run(calibration.calibrate(setups[0], file, profiles, modes)), as_json, _tables)


def _tables(report: Report) -> None:
    runs = report["runs"]
    table(
        ["", *(f">{run['prompt']}" for run in runs)],
        [
            *([name, *(run[name] for run in runs)] for name in ("judge", "profile", "pooling", "n", "cached")),
            *([name, *(number(run[name]) for run in runs)] for name in _FIGURES),
            *([f"{kind} tokens", *(f"{run['tokens'][kind]:,}" for run in runs)] for kind in ("input", "output")),
            ["left out", *(counted(run["left_out"] | {"bad rows": report["bad_rows"]}) for run in runs)],
        ],
    )
