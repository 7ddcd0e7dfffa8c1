"""`reward-server score`."""

import asyncio
import sys

from reward_server.cli.options import (
    ConfigOption,
    DataFileArgument,
    JsonOption,
    JudgeOption,
    ProfileOption,
    load_setup,
)
from reward_server.cli.output import counted


def score(
    file: DataFileArgument,
    profile: ProfileOption = None,
    judge: JudgeOption = "api",
    config: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write a result per row as JSON Lines, with no server."""
    from reward_server.workbench.score import score_file

    statuses = asyncio.run(score_file(load_setup(config, profile, judge), file, sys.stdout))
    print(f"{statuses.total():,} rows: {counted(statuses)}.", file=sys.stderr)
