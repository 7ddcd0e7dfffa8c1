"""`reward-server eval`."""

import asyncio
from pathlib import Path
from typing import Annotated

import typer

from reward_server.cli.options import ConfigOption, JsonOption, JudgeOption, ProfileOption, load_setup
from reward_server.cli.output import Report, counted, number, show, table


def evaluate(
    files: Annotated[list[Path], typer.Argument(help="One data file per checkpoint. The first is the baseline.")],
    out: Annotated[Path | None, typer.Option(help="Keep each prompt's results and verdicts in this folder.")] = None,
    profile: ProfileOption = None,
    judge: JudgeOption = "api",
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Benchmark checkpoints, and compare them prompt by prompt."""
    from reward_server.workbench import evaluation

    show(asyncio.run(evaluation.evaluate(load_setup(config, profile, judge), files, out)), as_json, _tables)


def _with_interval(value: float | None, interval: list[float] | None, form: str = ".3f") -> str:
    return number(value, form) + (f" [{interval[0]:{form}}, {interval[1]:{form}}]" if interval else "")


def _tables(report: Report) -> None:
    runs, unit = report["runs"], report["unit"]
    figures = [name for name in runs[0]["intervals"] if any(run.get(name) is not None for run in runs)]
    print(f"Means over {unit}s, with 95% bootstrap intervals. Judge: {report['judge']}.\n")
    table(
        ["", *(run["file"] for run in runs)],
        [
            *([name, *(_with_interval(run.get(name), run["intervals"].get(name)) for run in runs)] for name in figures),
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
                [row["file"], row["figure"], _with_interval(row["difference"], row["interval"], "+.3f")]
                + [row[name] for name in ("papers", "wins", "ties", "losses")]
                for row in rows
            ),
        )
    elif len(runs) > 1:
        print(f"No {unit} is in every file, so nothing is compared. Give a {unit} the same `group` or `id` in each.")
