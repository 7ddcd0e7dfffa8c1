"""The commands that start a server, or try what one needs."""

import asyncio
import itertools
import json
import os
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from reward_server.cli.options import ConfigOption, JsonOption, JudgeOption, OptionalJudge, ProfileOption, load_config
from reward_server.cli.output import Report, inert, money, number, show, table

if TYPE_CHECKING:
    from reward_server.engine.config import Config


def serve(
    host: Annotated[str | None, typer.Option(help="The address to listen on; 127.0.0.1 by default.")] = None,
    port: Annotated[int | None, typer.Option(min=0, max=65535, help="Open this port alone; 0 picks one.")] = None,
    lane: Annotated[str | None, typer.Option(help="Open this lane alone.")] = None,
    url_file: Annotated[Path | None, typer.Option(help="Write the address here once it listens.")] = None,
    journal: Annotated[Path | None, typer.Option(help="Keep every rollout in this folder.")] = None,
    no_auth: Annotated[bool, typer.Option("--no-auth", help="Allow other machines with no key.")] = False,
    watch: Annotated[
        bool, typer.Option("--watch", help="Reload when a profile, a prompt or the config changes.")
    ] = False,
    console: Annotated[bool, typer.Option("--console", help="Show rollouts at / even under --no-auth.")] = False,
    profile: ProfileOption = None,
    judge: JudgeOption = "api",
    config_file: ConfigOption = None,
) -> None:
    """Serve rewards on ports 6013 to 6015."""
    from reward_server.server.serve import serve as run

    config = load_config(config_file, profile, judge, reward_host=host, reward_port=port, reward_journal=journal)
    run(config, lane, url_file, no_auth, watch, console)


def demo(
    profile: ProfileOption = None,
    judge: OptionalJudge = None,
    as_json: JsonOption = False,
    console: Annotated[bool, typer.Option("--console", help="Play made-up runs, and leave the console open.")] = False,
) -> None:
    """Start a server, post an example group to it, and show the rewards."""
    from reward_server.workbench.demo import demonstrate, play

    if console:
        play(load_config(None, None, "embedded"))
        return
    # Nothing trains on these rewards, so here alone the embedded judge may be the default.
    judge = judge or ("api" if os.environ.get("JUDGE_API_BASE") else "embedded")
    config = load_config(None, profile, judge)
    show(asdict(demonstrate(config, profile or [])), as_json, partial(_demo_tables, config))


def _demo_tables(config: "Config", reply: Report) -> None:
    from reward_server.workbench.demo import example_rollouts

    examples = zip(example_rollouts(config), reply["results"], strict=True)
    for profile, group in itertools.groupby(examples, lambda example: example[1]["profile"]):
        rows, results = zip(*group, strict=True)
        if isinstance(question := rows[0].get("prompt"), str):
            print(f"Question: {inert(' '.join(question.split()))}\n")
        names = (f">{result['id']}" for result in results)
        table([f"profile {profile}", ">weight", *names], [*_grades(results), *_terms(results)])
    caveat = " It only compares wording, so it is not for training." if reply["judge"] == "embedded" else ""
    print(f"Judge: {inert(reply['judge'])}.{caveat}")


def _grades(results: Sequence[Report]) -> Iterator[list[str]]:
    """A line for each item with each answer's grade, or under a sum for each part with its reward."""
    if parts := dict.fromkeys(name for result in results for name in result["parts"]):
        yield from ([f"part {name}", "", *(number(one["parts"].get(name), "g") for one in results)] for name in parts)
        return
    grades = [{item["text"]: item["grade"] for item in result["items"]} for result in results]
    for text, weight in {item["text"]: item["weight"] for result in results for item in result["items"]}.items():
        yield [textwrap.shorten(text, 45, placeholder="…"), f"{weight:g}", *(number(g.get(text), "g") for g in grades)]


def _terms(results: Sequence[Report]) -> Iterator[list[str]]:
    """A line for each term of the formula that applies to some answer, and then the rewards."""
    from reward_server.rewards import penalty_names

    metrics = [result["metrics"] for result in results]
    lines = {
        "format_factor": [f"x {m['format_factor']:g}" * (0 < m["format_factor"] < 1) for m in metrics],
        **{name: [f"-{m[name]:.2f}" * bool(m[name]) for m in metrics] for name in penalty_names()},
        "not graded, because": [result["reason"] * (result["status"] != "scored") for result in results],
        "REWARD": [f"{result['reward']:.2f}" for result in results],
    }
    yield from ([name.replace("_", " "), "", *cells] for name, cells in lines.items() if any(cells))


def doctor(
    file: Annotated[Path | None, typer.Argument(help="A data set to check too. It needs no responses.")] = None,
    test_alert: Annotated[bool, typer.Option("--test-alert", help="Send an alert named `test` to each sink.")] = False,
    profile: ProfileOption = None,
    judge: JudgeOption = "api",
    config_file: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Check the settings, the judge, the cache and your data set. Exits with 1 if one fails."""
    from reward_server.workbench.doctor import diagnose

    report = asyncio.run(diagnose(load_config(config_file, profile, judge), file, test_alert))
    show(report, as_json, _doctor_tables)
    if any(check["state"] == "failed" for check in report["checks"]):
        raise typer.Exit(1)


def _doctor_tables(report: Report) -> None:
    table(["check", "state", "detail"], (list(check.values()) for check in report["checks"]))
    if not (sources := report.get("sources")):
        return
    counts = "rows", "unusable", "right_answers_tried", "failed", "calls"
    table(
        ["source", "profile", *(f">{name.replace('_', ' ')}" for name in counts), ">cost"],
        (
            [
                one["source"] or "-",
                ", ".join(one["profiles"]) or "-",
                *(f"{one[n]:,}" for n in counts),
                money(one["cost"]),
            ]
            for one in sources
        ),
    )
    print("The judge's calls and their cost are an estimate for 1,000 rollouts of the source.\n")
    if problems := [[one["source"] or "-", f"{p['rows']:,}", p["first"]] for one in sources for p in one["problems"]]:
        table(["source", ">rows", "the first of them"], problems)


def profiles(
    name: Annotated[str | None, typer.Argument(help="A profile's name or TOML file, to show just that one.")] = None,
    profile: ProfileOption = None,
    config_file: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the profiles, or show one."""
    from reward_server.engine.config import profile_name
    from reward_server.workbench import listing

    config = load_config(config_file, None, None, more_profiles=[*(profile or ()), name or ""])
    if name:
        show(listing.described(config, profile_name(name)), as_json, _profile_tables)
    else:
        entries = [listing.entry(config, one) for one in config.catalog.profiles.values()]
        show({"profiles": entries}, as_json, _profiles_table)


def _profiles_table(report: Report) -> None:
    rows = ([one["name"], ", ".join(one["judges"]) or "-", one["about"]] for one in report["profiles"])
    table(["profile", "asks", "what it is"], rows)


def _profile_tables(report: Report) -> None:
    print(*map(inert, report["file"].strip().splitlines()), "", sep="\n")
    table(["key", "in effect"], ([key, json.dumps(value)] for key, value in report["settings"].items()))


def console(
    journal: Annotated[Path, typer.Argument(help="A journal's folder, or one of its files.")],
    port: Annotated[int, typer.Option(min=0, max=65535, help="On 127.0.0.1; 0 picks one.")] = 6016,
) -> None:
    """Show a journal's runs in the browser, with no judge and no server."""
    from reward_server.server.serve import serve_console

    serve_console(journal, port)
