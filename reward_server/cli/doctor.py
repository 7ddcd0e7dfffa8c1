"""`reward-server doctor`."""

import asyncio
from typing import Annotated

import typer

from reward_server.cli.options import ConfigOption, JsonOption, JudgeOption, ProfileOption, load_setup
from reward_server.cli.output import Report, show, table


def doctor(
    test_alert: Annotated[bool, typer.Option("--test-alert", help="Send an alert named `test` to each sink.")] = False,
    profile: ProfileOption = None,
    judge: JudgeOption = "api",
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Check the settings, the judge, the balance and the cache. Exits with 1 if one fails."""
    from reward_server.workbench.doctor import examine

    checks = asyncio.run(examine(load_setup(config, profile, judge), test_alert))
    show({"checks": [check._asdict() for check in checks]}, as_json, _tables)
    if any(check.state == "failed" for check in checks):
        raise typer.Exit(1)


def _tables(report: Report) -> None:
    table(["check", "state", "detail"], (list(check.values()) for check in report["checks"]))
