"""`reward-server replay`."""

import asyncio
from pathlib import Path
from typing import Annotated

import typer

from reward_server.cli.options import ConfigOption, JsonOption, JudgeOption, ProfileOption, load_setup
from reward_server.cli.output import Report, counted, number, show, table


def replay(
    journal: Annotated[Path, typer.Argument(help="The folder that `serve --journal` wrote to.")],
    profile: ProfileOption = None,
    rejudge: Annotated[
        bool, typer.Option("--rejudge", help="Ask the judge wherever the journal has no verdict of its own.")
    ] = False,
    run: Annotated[str | None, typer.Option(help="Replay this run alone.")] = None,
    lane: Annotated[str | None, typer.Option(help="Replay this lane alone.")] = None,
    judge: JudgeOption = "api",
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Rescore a journal under another profile, at no judge cost."""
    from reward_server.workbench.replay import Filter, Replay

    work = Replay(load_setup(config, profile, judge), journal, Filter(run, lane), rejudge)
    show(asyncio.run(work.report()), as_json, _tables)


def _tables(report: Report) -> None:
    n, changed, advantages = report["n"], report["changed"], report["advantages"]
    table(
        [f"under {' and '.join(report['profiles'])}", ""],
        [
            ["rollouts that move", f"{changed:,} of {n:,} ({changed / n:.1%}), {report['lowered']:,} of them down"],
            ["their mean move", number(report["mean_move"])],
            ["mean reward", f"{report['mean_before']:.3f} -> {report['mean_after']:.3f}"],
            [
                "advantages",
                f"move by {advantages['mean_move']:.3f} on average, {advantages['largest_move']:.3f} at most",
            ],
            ["advantages that change sign", f"{advantages['sign_flips']:,} of {advantages['rollouts']:,}"],
            ["tied groups that now teach", f"{advantages['ties_broken']:,} of {advantages['groups']:,}"],
            ["groups that become tied", f"{advantages['ties_made']:,}"],
            ["left out", counted(report["left_out"]) or "none"],
            ["unreadable lines", report["bad_lines"]],
        ],
    )
    if changed:
        terms = report["terms"].items()
        table(["term", ">rollouts", ">mean change"], ([t, v["rollouts"], f"{v['mean_change']:+.3f}"] for t, v in terms))
        table(
            ["worst cases: run", ">step", "group", "id", ">before", ">after", "terms"],
            (
                ["-" if case[name] is None else case[name] for name in ("run", "step", "group", "id")]
                + [number(case["before"]), number(case["after"]), ", ".join(case["terms"])]
                for case in report["worst"]
            ),
        )
