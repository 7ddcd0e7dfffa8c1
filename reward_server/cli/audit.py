"""`reward-server audit`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from reward_server.cli.options import ConfigOption, JsonOption, OptionalJudge, ProfileOption, load_setup
from reward_server.cli.output import Report, counted, inert, number, show, table


def audit(
    source: Annotated[Path, typer.Argument(help="A journal, or a data file. Its rows are judged only with --judge.")],
    html: Annotated[Path | None, typer.Option(help="Write the report to this file.")] = None,
    profile: ProfileOption = None,
    judge: OptionalJudge = None,
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Find signs of reward hacking in a run, and the step at which each began."""
    from reward_server.common.files import write_output
    from reward_server.workbench.audit import report, sources
    from reward_server.workbench.audit.summary import Audit
    from reward_server.workbench.feedback import Problems

    problems = Problems()
    with sources.opened(load_setup(config, profile, judge), source, judge is not None, problems) as journal:
        found = Audit.of(journal, in_order=sources.is_journal(source))
        show(found.to_json() | {"bad_lines": problems.count}, as_json, _tables)
        if html:
            write_output(html, [report.render(found, source.resolve().name)], [source, *journal.files])
            print(f"The report is in {html}.", file=sys.stderr)


def _name(stream: Report) -> str:
    return " / ".join(stream[key] for key in ("run", "lane", "split", "kind") if stream[key] is not None)


def _step(stream: Report, text: object) -> str:
    return f"window {text}" if stream["windowed"] else str(text)


def _tables(report: Report) -> None:
    streams = report["streams"]
    table(
        ["run", ">steps", "rollouts", ">mean reward"],
        (
            [
                _name(s),
                _step(s, f"{s['first_step']}-{s['last_step']}"),
                counted(s["statuses"]),
                number(s["mean_reward"]),
            ]
            for s in streams
        ),
    )
    if report["findings"]:
        rows = ([f["signal"], _step(f, f["step"]), _name(f), f["detail"]] for f in report["findings"])
        table(["finding", ">from step", "run", "what happened"], rows)
    elif max(stream["steps"] for stream in streams) < 2:
        print("There is only one step, so there is nothing to compare it with. Give each row its `step`.")
    else:
        print("No signal has drifted from the run's early steps.")
    for stream in streams:
        for text in (*(f"At step {mark['step']}: {mark['text']}." for mark in stream["marks"]), *stream["notes"]):
            print(inert(f"{_name(stream)}: {text}"))
    if any("not_judged" in stream["statuses"] for stream in streams):
        print("Signals that need verdicts, such as `flat_groups`, are not tracked. For a data file, pass --judge.")
    if report["invalid"] or report["bad_lines"]:
        print(f"Left out: {report['invalid']:,} invalid rollouts and {report['bad_lines']:,} bad lines.")
