"""The commands that read a run's journal."""

import asyncio
import json
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from reward_server.cli.options import ConfigOption, JsonOption, JudgeOption, OptionalJudge, ProfileOption, load_config
from reward_server.cli.output import Report, counted, inert, number, show, table
from reward_server.common.errors import UserError


def audit(
    source: Annotated[Path, typer.Argument(help="A journal, or a data file. Its rows are judged only with --judge.")],
    html: Annotated[Path | None, typer.Option(help="Write the report to this file.")] = None,
    profile: ProfileOption = None,
    judge: OptionalJudge = None,
    config_file: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Give each run a verdict, with the step at which any trouble began and the phrases that have spread."""
    from reward_server.common.files import write_output
    from reward_server.console.report import render
    from reward_server.workbench.audit import sources
    from reward_server.workbench.audit.summary import audit_of
    from reward_server.workbench.feedback import Problems

    problems = Problems()
    with sources.opened(load_config(config_file, profile, judge), source, judge is not None, problems) as journal:
        show(audit_of(journal) | {"bad_lines": problems.count}, as_json, _audit_tables)
        if html:
            write_output(html, [render(journal, source.resolve().name)], [source, *journal.files])
            print(f"The report is in {html}.", file=sys.stderr)


def _name(stream: Report) -> str:
    return " / ".join(stream[key] for key in ("run", "lane", "split", "kind", "source") if stream[key] is not None)


def _step(stream: Report, text: object) -> str:
    return f"window {text}" if stream["windowed"] else str(text)


def _audit_tables(report: Report) -> None:
    streams = report["streams"]
    for run in report["runs"]:
        verdict = run["verdict"].replace("_", " ") + (
            "" if run["since"] is None else f" from {run['unit']} {run['since']}"
        )
        said = " ".join(filter(None, (run["why"], run["advice"], run["note"])))
        print(inert(f"{run['run'] or 'Unnamed run'}: {verdict}. {said}"))
    print()
    spans = ((one, _step(one, f"{one['first_step']}-{one['last_step']}")) for one in streams)
    runs = ([_name(one), span, counted(one["statuses"]), number(one["mean_reward"])] for one, span in spans)
    table(["run", ">steps", "rollouts", ">mean reward"], runs)
    if report["findings"]:
        rows = ([f["signal"], _step(f, f["step"]), _name(f), f["detail"]] for f in report["findings"])
        table(["finding", ">from step", "run", "what happened"], rows)
    elif max((stream["steps"] for stream in streams), default=0) < 2:
        print("There is only one step, so there is nothing to compare it with. Give each row its `step`.")
    else:
        print("No signal has drifted from the run's early steps.")
    if phrases := report["phrases"][:5]:
        shares = (
            [p["phrase"], p["run"] or "", f"{p['early']:.0%}", f"{p['late']:.0%}", f"{p['advantage']:+.2f}"]
            for p in phrases
        )
        table(["phrase that has spread", "run", ">early", ">late", ">advantage"], shares)
    for stream in streams:
        for text in (*(f"At step {mark['step']}: {mark['text']}." for mark in stream["marks"]), *stream["notes"]):
            print(inert(f"{_name(stream)}: {text}"))
    if any("not_judged" in stream["statuses"] for stream in streams):
        print("Signals that need verdicts, such as `flat_groups`, are not tracked. For a data file, pass --judge.")
    if report["invalid"] or report["bad_lines"]:
        print(f"Left out: {report['invalid']:,} invalid rollouts and {report['bad_lines']:,} bad lines.")


def replay(
    journal: Annotated[Path, typer.Argument(help="The folder that `serve --journal` wrote to.")],
    profile: ProfileOption = None,
    rejudge: Annotated[
        bool, typer.Option("--rejudge", help="Ask the judge wherever the journal has no verdict of its own.")
    ] = False,
    run: Annotated[str | None, typer.Option(help="Replay this run alone.")] = None,
    lane: Annotated[str | None, typer.Option(help="Replay this lane alone.")] = None,
    judge: JudgeOption = "api",
    config_file: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Rescore a journal under another profile, at no judge cost."""
    from reward_server.journal.reader import Filter
    from reward_server.workbench.replay import Replay

    if judge != "api" and not rejudge:
        print("--judge has no effect without --rejudge, so the journal's own verdicts are used.", file=sys.stderr)
    work = Replay(load_config(config_file, profile, judge), journal, Filter(run, lane), rejudge)
    show(asyncio.run(work.report()), as_json, _replay_tables)


def _replay_tables(report: Report) -> None:
    n, changed, advantages = report["n"], report["changed"], report["advantages"]
    rows = {
        "rollouts that move": f"{changed:,} of {n:,} ({changed / n:.1%}), {report['lowered']:,} of them down",
        "their mean move": number(report["mean_move"]),
        "mean reward": f"{report['mean_before']:.3f} -> {report['mean_after']:.3f}",
        "advantages": f"move by {advantages['mean_move']:.3f} on average, {advantages['largest_move']:.3f} at most",
        "advantages that change sign": f"{advantages['sign_flips']:,} of {advantages['rollouts']:,}",
        "tied groups that now teach": f"{advantages['ties_broken']:,} of {advantages['groups']:,}",
        "groups that become tied": f"{advantages['ties_made']:,}",
        "left out": counted(report["left_out"]) or "none",
        "unreadable lines": report["bad_lines"],
    }
    table([f"under {' and '.join(report['profiles'])}", ""], rows.items())
    if changed:
        terms = report["terms"].items()
        table(["term", ">rollouts", ">mean change"], ([t, v["rollouts"], f"{v['mean_change']:+.3f}"] for t, v in terms))
        worst = (
            ["-" if case[name] is None else case[name] for name in ("run", "step", "group", "id")]
            + [number(case["before"]), number(case["after"]), ", ".join(case["terms"])]
            for case in report["worst"]
        )
        table(["worst cases: run", ">step", "group", "id", ">before", ">after", "terms"], worst)


class ExportAs(StrEnum):
    """What each line of an export holds."""

    ROWS = "rows"
    PAIRS = "pairs"
    BEST = "best"


def export(
    journal: Annotated[Path, typer.Argument(help="A journal's folder, or one of its files.")],
    form: Annotated[
        ExportAs, typer.Option("--as", help="Rollouts, pairs for DPO, or the best for SFT.")
    ] = ExportAs.ROWS,
    out: Annotated[Path | None, typer.Option(help="A .jsonl or .parquet file, in place of standard output.")] = None,
    run: Annotated[str | None, typer.Option(help="Only this run.")] = None,
    step: Annotated[int | None, typer.Option(help="Only this step.")] = None,
    status: Annotated[str | None, typer.Option(help="Only scored, gated, failed, zeroed or invalid.")] = None,
    worst: Annotated[int | None, typer.Option(min=1, help="Only so many, with the lowest rewards.")] = None,
) -> None:
    """Write a journal's rollouts as data."""
    from reward_server.common.files import write_output
    from reward_server.core.types import Status
    from reward_server.journal.reader import Filter
    from reward_server.workbench import export as forms
    from reward_server.workbench.audit.sources import indexed
    from reward_server.workbench.feedback import Problems
    from reward_server.workbench.parquet import write_parquet

    if status not in (None, *Status):
        raise UserError(f"--status is one of {', '.join(Status)}.")
    reader = indexed(journal, problems := Problems())
    write = {ExportAs.ROWS: forms.rows, ExportAs.PAIRS: forms.pairs, ExportAs.BEST: forms.best}[form]
    rows = write(reader, Filter(run, None, step, status), worst, problems)
    if (first := next(rows, None)) is None:
        raise UserError(f"{journal} has no {form} that pass the filters. Check --run, --step and --status.")
    every = (row for part in ([first], rows) for row in part)
    if out and out.suffix.lower() == ".parquet":
        write_parquet(out, every)
    elif out:
        write_output(out, (json.dumps(row) + "\n" for row in every), reader.files)
    else:
        sys.stdout.writelines(json.dumps(row) + "\n" for row in every)
