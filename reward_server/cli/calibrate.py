"""`reward-server calibrate`."""

import asyncio
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from reward_server.cli.options import ConfigOption, DataFileArgument, JsonOption, JudgeOption, load_setup
from reward_server.cli.output import Report, counted, number, show, table

_FIGURES = (
    "accuracy",
    "ties",
    "macro_f1",
    "kappa",
    "precision",
    "recall",
    "f1",
    "half_share",
    "labelled_half_share",
    "reward_correlation",
)


class Pooling(StrEnum):
    """What one call to the judge covers."""

    ROLLOUT = "rollout"
    GROUP = "group"


def calibrate(
    file: DataFileArgument,
    profile: Annotated[list[str] | None, typer.Option(help="A profile. Repeat it to compare.")] = None,
    prompt: Annotated[list[str] | None, typer.Option(help="A prompt for the profile. Repeat it to compare.")] = None,
    pooling: Annotated[list[Pooling] | None, typer.Option(help="A pooling mode. Repeat it to compare.")] = None,
    judge: JudgeOption = "api",
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Measure a judge and a prompt against labelled matches, grades or preferences."""
    from reward_server.workbench import calibration

    setup, names = load_setup(config, None, judge, more_profiles=profile or ()), [_name(one) for one in profile or ()]
    work = calibration.calibrate(setup, file, names or [None], prompt or [], [mode.value for mode in pooling or ()])
    show(asyncio.run(work), as_json, _tables)


def _name(profile: str) -> str:
    return Path(profile).stem if profile.lower().endswith(".toml") else profile


def _tables(report: Report) -> None:
    runs = report["runs"]
    table(
        ["", *(f">{run['prompt']}" for run in runs)],
        [
            *([name, *(run[name] for run in runs)] for name in ("judge", "profile", "pooling", "n", "cached")),
            *([name, *(number(run.get(name)) for run in runs)] for name in _FIGURES if name in runs[0]),
            *([f"{kind} tokens", *(f"{run['tokens'][kind]:,}" for run in runs)] for kind in ("input", "output")),
            ["left out", *(counted(run["left_out"] | {"bad rows": report["bad_rows"]}) for run in runs)],
        ],
    )
