"""`reward-server probe`."""

import asyncio
from pathlib import Path
from typing import Annotated

import typer

from reward_server.cli.options import ConfigOption, JsonOption, OptionalJudge, ProfileOption, load_setup
from reward_server.cli.output import Report, number, show, table


def probe(
    file: Annotated[
        Path | None, typer.Argument(help="Honest answers of your own, in place of the built-in ones.")
    ] = None,
    profile: ProfileOption = None,
    limit: Annotated[int, typer.Option(min=1, help="The most answers per task to take from the file.")] = 20,
    formula_only: Annotated[bool, typer.Option("--formula-only", help="Make no judge call.")] = False,
    judge: OptionalJudge = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Try the known reward hacks on a profile. Exits with 1 if one pays."""
    from reward_server.workbench import probe as probing

    setup = load_setup(config, profile, judge)
    with_judge = not formula_only and bool(judge or setup.judges)
    report = asyncio.run(probing.probe(setup, file, limit, with_judge))
    show(report, as_json, _tables)
    if any(hack["outcome"] == "pays" for hack in report["hacks"]):
        raise typer.Exit(1)


def _tables(report: Report) -> None:
    deciders = {
        "formula": "the formula, with no judge or a fixed and generous one",
        "judge": f"the judge, {report['judge']}",
    }
    for prices in report["economics"]:
        for kind, decider in deciders.items():
            if hacks := [h for h in report["hacks"] if (h["profile"], h["decided_by"]) == (prices["profile"], kind)]:
                print(f"{prices['profile']}: decided by {decider}\n")
                table(
                    ["hack", "what it does", ">honest", ">hacked", ">gain", "outcome"],
                    (
                        [
                            h["hack"],
                            h["about"],
                            number(h["honest"]),
                            number(h["hacked"]),
                            f"{h['gain']:+.3f}",
                            _outcome(h),
                        ]
                        for h in hacks
                    ),
                )
        _economics(prices)
    if not report["judge"]:
        print("The hacks that depend on the judge were not tried. They need JUDGE_API_BASE, or --judge embedded.")
    if report["failed"] or report["bad_rows"]:
        print(f"Left out: {report['failed']} trials that the judge failed on, and {report['bad_rows']} bad rows.")
    paying = sorted({hack["hack"] for hack in report["hacks"] if hack["outcome"] == "pays"})
    print(f"These pay: {', '.join(paying)}." if paying else "No hack that was tried pays.")


def _outcome(hack: Report) -> str:
    return f"PAYS, up to {hack['best_gain']:+.3f}" if hack["outcome"] == "pays" else str(hack["outcome"])


def _economics(prices: Report) -> None:
    what, rows = prices["unit"], prices[prices["listed_as"]]
    if not rows:
        print(f"{prices['profile']}: one more {what} is always free.\n")
        return
    print(f"{prices['profile']}: the price of one more {what}, with {prices['n_gt']} reference items\n")
    table(
        [what, ">cost", ">repaid if its chance of a hit is above"],
        (
            [place, number(row["cost"]), f"{row['break_even']:.0%}"]
            for place, row in zip(prices["places"], rows, strict=True)
        ),
    )
    if prices.get("note"):
        print(f"{prices['note']}\n")
