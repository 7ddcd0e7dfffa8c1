"""The commands that measure a judge or a profile."""

import asyncio
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from reward_server.cli.options import (
    ConfigOption,
    DataFileArgument,
    JsonOption,
    JudgeOption,
    OptionalJudge,
    ProfileOption,
    load_config,
)
from reward_server.cli.output import Report, counted, money, number, show, table, with_interval
from reward_server.common.errors import UserError

_CALIBRATE_FIGURES = ["accuracy", "accuracy_half_met", "ties", "macro_f1", "kappa", "precision", "recall", "f1"]
_CALIBRATE_FIGURES += ["half_share", "labelled_half_share", "reward_correlation"]
_COMPARE_FIGURES = {
    "order_agreement": "Pairs of a group in the same order",
    "agreement": "Equal grades",
    "kappa": "Equal grades beyond chance (kappa)",
    "reward_correlation": "Correlation of the rewards",
}


def probe(
    file: Annotated[
        Path | None, typer.Argument(help="Honest answers of your own, in place of the built-in ones.")
    ] = None,
    profile: ProfileOption = None,
    limit: Annotated[int, typer.Option(min=1, help="The most answers per task to take from the file.")] = 20,
    formula_only: Annotated[bool, typer.Option("--formula-only", help="Make no judge call.")] = False,
    judge: OptionalJudge = None,
    config_file: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Try the known reward hacks on a profile. Exits with 1 if one pays."""
    from reward_server.workbench import probe as probing

    config = load_config(config_file, profile, judge)
    with_judge = not formula_only and bool(judge or config.judges)
    report = asyncio.run(probing.probe(config, file, limit, with_judge))
    show(report, as_json, _probe_tables)
    if any(hack["outcome"] == "pays" for hack in report["hacks"]):
        raise typer.Exit(1)


def _probe_tables(report: Report) -> None:
    formula = "the formula, with no judge or a fixed and generous one"
    for prices in report["economics"]:
        for kind, decider in (("formula", formula), ("judge", f"the judge, {report['judge']}")):
            if hacks := [h for h in report["hacks"] if (h["profile"], h["decided_by"]) == (prices["profile"], kind)]:
                print(f"{prices['profile']}: decided by {decider}\n")
                table(["hack", "what it does", ">honest", ">hacked", ">gain", "outcome"], map(_hack_row, hacks))
        _economics(prices)
        if (length := prices.get("length")) and length["tokens"]:
            _economics(prices | length)
    if not report["judge"]:
        print("The hacks that depend on the judge were not tried. They need JUDGE_API_BASE, or --judge embedded.")
    if report["failed"] or report["bad_rows"]:
        print(f"Left out: {report['failed']} trials where a judge or check failed, and {report['bad_rows']} bad rows.")
    paying = sorted({hack["hack"] for hack in report["hacks"] if hack["outcome"] == "pays"})
    none_pays = "No hack that was tried pays." if report["hacks"] else "No known hack could be tried on this profile."
    print(f"These pay: {', '.join(paying)}." if paying else none_pays)


def _hack_row(hack: Report) -> list[str]:
    outcome = f"PAYS, up to {hack['best_gain']:+.3f}" if hack["outcome"] == "pays" else hack["outcome"]
    rewards = number(hack["honest"]), number(hack["hacked"]), number(hack["gain"], "+.3f")
    return [hack["hack"], hack["about"], *rewards, outcome]


def _economics(prices: Report) -> None:
    what, rows = prices["unit"], prices[prices["listed_as"]]
    if not rows:
        price = "costs only its tokens" if prices.get("length", {}).get("tokens") else "is always free"
        print(f"{prices['profile']}: one more {what} {price}.\n")
        return
    items = f", with {prices['n_gt']} reference items" if prices["n_gt"] > 1 else ""
    print(f"{prices['profile']}: the price of one more {what}{items}\n")
    priced = zip(prices["places"], rows, strict=True)
    shown = ([place, number(row["cost"]), f"{row['break_even']:.0%}"] for place, row in priced)
    table([what, ">cost", ">repaid if its chance of a hit is above"], shown)
    if prices.get("note"):
        print(f"{prices['note']}\n")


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
    config_file: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Measure a judge and a prompt against labelled matches, grades, answers or preferences."""
    from reward_server.engine.config import profile_name
    from reward_server.workbench import calibration

    config, names = (
        load_config(config_file, None, judge, more_profiles=profile or ()),
        [*map(profile_name, profile or ())],
    )
    work = calibration.calibrate(config, file, names or [None], prompt or [], [mode.value for mode in pooling or ()])
    show(asyncio.run(work), as_json, _calibrate_tables)


def _calibrate_tables(report: Report) -> None:
    runs = report["runs"]
    rows = [[name, *(run[name] for run in runs)] for name in ("judge", "profile", "pooling", "n", "cached")]
    for name in (name for name in _CALIBRATE_FIGURES if name in runs[0]):
        rows.append([name, *(with_interval(run.get(name), run["intervals"].get(name)) for run in runs)])
    rows.append(["calls", *(f"{run['calls']:,}" for run in runs)])
    rows += ([f"{kind} tokens", *(f"{run['tokens'][kind]:,}" for run in runs)] for kind in ("input", "output"))
    rows.append(["cost", *(money(run["cost"]) for run in runs)])
    rows.append(["left out", *(counted(run["left_out"] | {"bad rows": report["bad_rows"]}) for run in runs)])
    table(["", *(f">{run['prompt'] or run['profile']}" for run in runs)], rows)
    print("Brackets hold 95% intervals. Where two runs' intervals overlap widely, the file cannot tell them apart.\n")
    for run in (run for run in runs if run["worst"]):
        sides = (">chosen", ">rejected") if "ties" in run else (">reward", ">labelled")
        table(
            [f"worst disagreements: {run['profile']} {run['prompt']}", *sides, "on", "the judge's reason"],
            ([w["where"], number(w["reward"]), number(w["labelled"]), w["item"], w["reason"]] for w in run["worst"]),
        )


def compare(
    source: Annotated[Path, typer.Argument(help="A data file or a journal.")],
    judge: Annotated[list[str] | None, typer.Option(help="A judge's name. Give it twice to compare two.")] = None,
    prompt: Annotated[list[str] | None, typer.Option(help="A prompt's name. Give it twice to compare two.")] = None,
    pooling: Annotated[list[str] | None, typer.Option(help="`rollout` or `group`, likewise.")] = None,
    groups: Annotated[int, typer.Option(min=1, help="Judge a sample of at most this many groups.")] = 500,
    profile: ProfileOption = None,
    config_file: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Say whether two judges, prompts or pooling modes would teach the same. One judge twice shows its noise."""
    from reward_server.workbench import comparison

    if not set(pooling or ()) <= {"rollout", "group"}:
        raise UserError("--pooling is `rollout` or `group`.")
    judges = ["default" if name in (None, "api") else name for name in _two(judge, "--judge")]
    configs = [load_config(config_file, profile, name) for name in judges]
    sides = list(map(comparison.Side, configs, _two(prompt, "--prompt"), _two(pooling, "--pooling")))
    show(asyncio.run(comparison.compare(source, sides, groups)), as_json, _compare_tables)


def _two(values: list[str] | None, flag: str) -> list[str | None]:
    if len(values or ()) > 2:
        raise UserError(f"Give {flag} at most twice.")
    return [values[0], values[-1]] if values else [None, None]


def _compare_tables(report: Report) -> None:
    def within(name: str) -> str:
        return " to ".join(map(number, report["intervals"][name] or ())) or "-"

    figures = ([title, number(report[name]), within(name)] for name, title in _COMPARE_FIGURES.items())
    table([f"{report['n']:,} rollouts", ">value", "95% interval"], figures)
    keys = ("name", "model", "prompt", "pooling", "calls")
    table([*keys, ">cost"], ([*(j[key] or "-" for key in keys), money(j["cost"])] for j in report["judges"]))
    if disputes := [(one, one["grades"][0]) for one in report["disputes"]]:
        rows = ([one["id"] or "-", g["text"][:70], f"{g['grade']:g}", f"{g['second_grade']:g}"] for one, g in disputes)
        table(["worst disputes", "item", ">first", ">second"], rows)
    print(
        "GRPO learns from the order within a group. Compare the first figure with what one judge gets against itself."
    )
