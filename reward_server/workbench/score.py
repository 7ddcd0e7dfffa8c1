"""`score`: a result per row, with no server."""

import json
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import TextIO

from reward_server.core.kind import Outcome
from reward_server.engine.setup import Setup
from reward_server.workbench.feedback import Problems
from reward_server.workbench.inputs import Input, read_inputs
from reward_server.workbench.judging import judging, score_each


async def score_file(setup: Setup, path: Path, out: TextIO) -> Counter[str]:
    """Writes JSON Lines, and returns the number of rows with each status."""
    statuses: Counter[str] = Counter()

    def write(_: Input, outcome: Outcome) -> None:
        statuses[outcome.result.status] += 1
        out.write(json.dumps(asdict(outcome.result)) + "\n")

    async with judging(setup) as runtime:
        await score_each(runtime, read_inputs(path, setup, Problems()), write)
    return statuses
