"""One step's figures, for the scenarios of `make bench`."""

import itertools
import sys
import time
from collections.abc import Iterator
from typing import Any

from benchmarks import workload
from benchmarks.harness import Judge, cpu_seconds, peak_memory, post_at_once

Figures = dict[str, float]
Measured = Iterator[tuple[str, Figures]]
# A trainer spends far longer on its GPUs, and the server does its bookkeeping meanwhile.
_BETWEEN_STEPS_SECONDS = 0.7
SEEDS = itertools.count()


def new_step() -> list[workload.Rollout]:
    return workload.step(next(SEEDS))


def singles(rollouts: list[workload.Rollout]) -> list[list[workload.Rollout]]:
    return [[one] for one in rollouts]


def measure(
    judge: Judge,
    servers: list[Any],
    batches: list[list[workload.Rollout]],
    floor: float | None = None,
    **options: float,
) -> tuple[Figures, list[float]]:
    """The figures and the rewards. The floor is the slowest call, or all calls' time over the judge's slots."""
    judge.reset(**options)
    time.sleep(_BETWEEN_STEPS_SECONDS)
    pids = [server.process.pid for server in servers]
    cpu = sum(map(cpu_seconds, pids))
    with peak_memory(pids[0]) as peak:
        seconds, results = post_at_once(list(zip(itertools.cycle(server.port for server in servers), batches)))
    cpu, counts = sum(map(cpu_seconds, pids)) - cpu, judge.reset()
    if {result["status"] for result in results} - {"scored", "gated"} or len(results) != sum(map(len, batches)):
        sys.exit("A rollout failed or was lost, so the figures would mean nothing.")
    slots = options.get("admits") or options.get("slots") or len(results)
    floor = floor or (counts["median"] if "tail_share" in options else max(counts["slowest"], counts["busy"] / slots))
    figures = {"seconds": seconds, "CPU ms/rollout": 1000 * cpu / len(results), "peak MiB": peak[0]}
    figures |= {"calls": counts["calls"], "input tokens": counts["input_tokens"]}
    figures |= {"floor": floor, "x floor": seconds / floor} if floor else {}
    return figures, [result["reward"] for result in results]
