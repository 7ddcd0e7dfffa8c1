"""A step that is sent one rollout at a time through the shipped nginx, to one server and to three replicas."""

import argparse
import contextlib
import random
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks import workload
from benchmarks.harness import Judge, cpu_seconds, post_at_once, simulated_judge
from benchmarks.measuring import SEEDS, Figures
from reward_server.cli.output import number, table
from tests.support.processes import Redis, Server, free_port, nginx

_COLUMNS = {"seconds": ".2f", "x slowest call": ".3f", "calls": ",.0f", "CPU ms/rollout": ".2f"}
# The replicas' bookkeeping is part of the cost, and it ends within this time.
_AFTER_STEP_SECONDS = 4


def step(judge: Judge, servers: list[Any], port: int, is_ranked: bool) -> Figures:
    """A group's members come in any order, as they do when each is sent as soon as it has been generated."""
    rows = workload.rubric_step(seed := next(SEEDS))
    random.Random(seed).shuffle(rows)
    options = {"profile": "rank", "group_size": workload.GROUP} if is_ranked else {}
    judge.reset()
    cpu = sum(cpu_seconds(server.process.pid) for server in servers)
    seconds, results = post_at_once([(port, [row]) for row in rows], step=seed, deadline_s=60, **options)
    if [result["status"] for result in results] != ["scored"] * len(rows):
        sys.exit("A rollout failed or was lost, so the figures would mean nothing.")
    time.sleep(_AFTER_STEP_SECONDS)
    cpu, counts = sum(cpu_seconds(server.process.pid) for server in servers) - cpu, judge.reset()
    figures = seconds, seconds / counts["slowest"], counts["calls"], 1000 * cpu / len(rows)
    return dict(zip(_COLUMNS, figures, strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5)
    runs, rows = parser.parse_args().runs, []
    for name, count in (("one server", 1), ("three replicas", 3)):
        with contextlib.ExitStack() as stack:
            judge, folder = stack.enter_context(simulated_judge()), stack.enter_context(tempfile.TemporaryDirectory())
            store = stack.enter_context(Redis())
            servers = [stack.enter_context(Server(judge, REDIS_URL=store.url)) for _ in range(count)]
            front = stack.enter_context(nginx(Path(folder), free_port(), servers))
            for kind, is_ranked in (("ranked", True), ("by rubric", False)):
                # The first step of each kind grows the processes.
                steps = [step(judge, servers, front.port, is_ranked) for _ in range(runs + 1)][1:]
                medians = (number(statistics.median(one[key] for one in steps), form) for key, form in _COLUMNS.items())
                rows.append([f"{kind}, {name}", *medians])
    table([f"median of {runs}", *(f">{column}" for column in _COLUMNS)], rows)


if __name__ == "__main__":
    main()
