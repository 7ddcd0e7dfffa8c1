"""The commands that score data files."""

import asyncio
import sys
from pathlib import Path
from typing import Annotated

import typer

from reward_server.cli.options import (
    ConfigOption,
    DataFileArgument,
    JsonOption,
    JudgeOption,
    ProfileOption,
    load_config,
)
from reward_server.cli.output import Report, counted, money, show, table, with_interval


def score(
    file: DataFileArgument,
    profile: ProfileOption = None,
    judge: JudgeOption = "api",
    config_file: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write a result per row as JSON Lines, with no server."""
    from reward_server.workbench.judging import score_file

    statuses = asyncio.run(score_file(load_config(config_file, profile, judge), file, sys.stdout))
    print(f"{statuses.total():,} rows: {counted(statuses)}.", file=sys.stderr)


def estimate(
    file: DataFileArgument,
    rollouts: Annotated[
        int | None, typer.Option(min=1, help="The run's rollouts in all; the file's by default.")
    ] = None,
    group_size: Annotated[int, typer.Option(min=1, help="Rollouts per prompt, where the file has one row each.")] = 8,
    profile: ProfileOption = None,
    judge: JudgeOption = "api",
    config_file: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Work out what a run will cost, with no judge call."""
    from reward_server.workbench import estimate as estimating

    show(
        estimating.estimate(load_config(config_file, profile, judge), file, rollouts, group_size),
        as_json,
        _estimate_tables,
    )


def _estimate_tables(report: Report) -> None:
    ways, counts = {"as set": report}, ("calls", "input_tokens", "cached_input_tokens", "output_tokens")
    if report["pooled"]["calls"] < report["calls"]:
        ways["with JUDGE_POOLING=group"] = report["pooled"]
    if report["primed"]["calls"] > report["calls"]:
        ways["with JUDGE_PRIME_CACHE=1"] = report["primed"]
    rows = ([name, *(f"{way[key]:,}" for key in counts), money(way["cost"])] for name, way in ways.items())
    columns = ">calls", ">input tokens", ">of them cached", ">output tokens", ">cost"
    table([f"{report['rollouts']:,} rollouts", *columns], rows)
    print("Tokens are estimated from characters, with no retries or thinking by the judge.")
    if report["primed"]["cached_input_tokens"]:
        print("Only primed prefixes count as cached, at JUDGE_PRICE_CACHED_INPUT. `doctor` measures whether they are.")
    if report["made_up_responses"]:
        print(f"{report['made_up_responses']:,} rows have no response that keeps the format, so one was made up.")
    if gated := report["gated_responses"]:
        print(f"{gated:,} responses are gated and cost nothing. A run costs more as its policy learns the format.")
    if report["cost"] is None:
        print("Set JUDGE_PRICE_INPUT and JUDGE_PRICE_OUTPUT for the cost.")


def evaluate(
    files: Annotated[list[Path], typer.Argument(help="One data file per checkpoint. The first is the baseline.")],
    out: Annotated[Path | None, typer.Option(help="Keep each prompt's results and verdicts in this folder.")] = None,
    profile: ProfileOption = None,
    judge: JudgeOption = "api",
    config_file: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Benchmark checkpoints, and compare them prompt by prompt."""
    from reward_server.workbench import evaluation

    show(
        asyncio.run(evaluation.evaluate(load_config(config_file, profile, judge), files, out)),
        as_json,
        _evaluate_tables,
    )


def _evaluate_tables(report: Report) -> None:
    runs, unit = report["runs"], report["unit"]
    figures = [name for name in runs[0]["intervals"] if any(run.get(name) is not None for run in runs)]
    print(f"Means over {unit}s, with 95% bootstrap intervals. Judge: {report['judge']}.\n")
    table(
        ["", *(run["file"] for run in runs)],
        [
            *([name, *(with_interval(run.get(name), run["intervals"].get(name)) for run in runs)] for name in figures),
            ["rows", *(f"{run['n']:,} for {run['papers']:,} {unit}s" for run in runs)],
            ["format", *(counted(run["format"]) for run in runs)],
            ["left out", *(counted({name: run[name] for name in ("failed", "invalid")}) for run in runs)],
            ["prompt", *(", ".join(run["prompts"]) for run in runs)],
        ],
    )
    if rows := report["comparisons"]:
        table(
            ["against the first file", "figure", "difference", f">{unit}s", ">wins", ">ties", ">losses"],
            (
                [row["file"], row["figure"], with_interval(row["difference"], row["interval"], "+.3f")]
                + [row[name] for name in ("papers", "wins", "ties", "losses")]
                for row in rows
            ),
        )
    elif len(runs) > 1:
        print(f"No {unit} is in every file, so nothing is compared. Give a {unit} the same `group` or `id` in each.")
