"""`reward-server demo`."""

import os
from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from reward_server.cli.options import JsonOption, OptionalJudge, ProfileOption, load_setup
from reward_server.cli.output import Report, inert, number, show, table

if TYPE_CHECKING:
    from reward_server.engine.setup import Setup


def demo(
    profile: ProfileOption = None,
    judge: OptionalJudge = None,
    as_json: JsonOption = False,
    console: Annotated[bool, typer.Option("--console", help="Play made-up runs, and leave the console open.")] = False,
) -> None:
    """Start a server, post an example group to it, and show the rewards."""
    from reward_server.workbench.demo import demonstrate

    if console:
        from reward_server.workbench.demo_runs import play

        play(load_setup(None, None, "embedded"))
        return
    # Nothing trains on these rewards, so here alone the embedded judge may be the default.
    judge = judge or ("api" if os.environ.get("JUDGE_API_BASE") else "embedded")
    setup = load_setup(None, profile, judge)
    show(asdict(demonstrate(setup, profile or [])), as_json, partial(_tables, setup))


def _tables(setup: "Setup", reply: Report) -> None:
    from reward_server.rewards import KINDS, penalty_names

    def row(result: Report) -> list[str]:
        metrics = result["metrics"]
        terms = [f"x {metrics['format_factor']:g} {result['reason']}"] if 0 < metrics["format_factor"] < 1 else []
        terms += [f"- {metrics[name]:.2f} {name}" for name in penalty_names() if metrics[name]]
        if result["status"] != "scored":
            return [result["id"], number(result["reward"], ".2f"), f"{result['status']}: {result['reason']}"]
        name = KINDS[setup.catalog.get(result["profile"]).kind].score_name or "score"
        return [result["id"], number(result["reward"], ".2f"), " ".join([f"{metrics[name]:.2f} {name}", *terms])]

    for profile in dict.fromkeys(result["profile"] for result in reply["results"]):
        table(
            [f"answer ({profile})", ">reward", "terms"], (row(r) for r in reply["results"] if r["profile"] == profile)
        )
    caveat = " It only compares wording, so it is not for training." if reply["judge"] == "embedded" else ""
    print(f"Judge: {inert(reply['judge'])}.{caveat}")
