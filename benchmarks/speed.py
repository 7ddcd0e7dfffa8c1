"""A training step against a simulated judge, beside the usual design. Names on the command line pick scenarios."""

import argparse
import contextlib
import itertools
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

from benchmarks import workload
from benchmarks.harness import Judge, cpu_seconds, memory_mib, peak_memory, post_at_once, simulated_judge
from reward_server.cli.output import number, table
from tests.support.processes import Process, Redis, Server, free_port

Figures = dict[str, float]
Measured = Iterator[tuple[str, Figures]]
_SEEDS = itertools.count()
_COLUMNS = {
    **{"seconds": ".2f", "x floor": ".3f", "CPU ms/rollout": ".2f", "peak MiB": ".0f"},
    **{"calls": ",.0f", "input tokens": ",.0f", "/health p99 ms": ".0f"},
}


def _step() -> list[workload.Rollout]:
    return workload.step(next(_SEEDS))


def _measure(
    judge: Judge,
    servers: list[Any],
    batches: list[list[workload.Rollout]],
    floor: float | None = None,
    **options: float,
) -> tuple[Figures, list[float]]:
    """The figures and the rewards. The floor is the slowest call, or all calls' time over the judge's slots."""
    judge.reset(**options)
    pids = [server.process.pid for server in servers]
    cpu = sum(map(cpu_seconds, pids))
    with peak_memory(pids[0]) as peak:
        seconds, results = post_at_once(list(zip(itertools.cycle(server.port for server in servers), batches)))
    cpu, counts = sum(map(cpu_seconds, pids)) - cpu, judge.reset()
    if {result["status"] for result in results} != {"scored", "gated"} or len(results) != sum(map(len, batches)):
        sys.exit("A rollout failed or was lost, so the figures would mean nothing.")
    floor = floor or max(counts["slowest"], counts["busy"] / options.get("admits", len(results)))
    figures = {"seconds": seconds, "x floor": seconds / floor, "CPU ms/rollout": 1000 * cpu / len(results)}
    figures |= {"peak MiB": peak[0], "calls": counts["calls"], "input tokens": counts["input_tokens"], "floor": floor}
    return figures, [result["reward"] for result in results]


def steps(judge: Judge) -> Measured:
    with Server(judge) as server:
        # A run has hundreds of steps, so the first of each kind, which grows the process, is shown apart.
        yield "first step, one batch", _measure(judge, [server], [_step()])[0]
        yield "first step, 512 single requests", _measure(judge, [server], [[one] for one in _step()])[0]
        rollouts = _step()
        yield "cold step, one batch", (cold := _measure(judge, [server], [rollouts])[0])
        yield "fully cached step", _measure(judge, [server], [rollouts], cold["floor"])[0]
        yield "cold step, 512 single requests", _measure(judge, [server], [[one] for one in _step()])[0]


def baseline(judge: Judge) -> Measured:
    for calls in (512, 64):
        command = [sys.executable, "-m", "uvicorn", "benchmarks.baseline:app", "--port", port := free_port()]
        with Process(command, port, **judge.variables, JUDGE_MAX_CONCURRENT=calls) as server:
            _measure(judge, [server], [_step()], time_scale=0.1)
            yield f"baseline at {calls} calls", _measure(judge, [server], [_step()])[0]


def redis(judge: Judge) -> Measured:
    with Redis() as store, Server(judge, REDIS_URL=store.url) as one, Server(judge, REDIS_URL=store.url) as other:
        _measure(judge, [one, other], [_step(), _step()], time_scale=0.1)
        first, second = (rollouts := _step())[:256], rollouts[256:]
        yield "two replicas, half a cold step each", _measure(judge, [one, other], [first, second])[0]
        rollouts = _step()
        yield "cold step, with Redis", (cold := _measure(judge, [one], [rollouts])[0])
        time.sleep(0.5)
        yield "cached step, read from Redis", _measure(judge, [other], [rollouts], cold["floor"])[0]


def pooling(judge: Judge) -> Measured:
    rollouts = _step()
    with Server(judge) as plain, Server(judge, JUDGE_POOLING="group") as pooled:
        alone, expected = _measure(judge, [plain], [rollouts], time_scale=0.1)
        figures, rewards = _measure(judge, [pooled], [rollouts])
        if rewards != expected:
            sys.exit("Pooling changed the rewards.")
        yield "the same step without pooling", {name: alone[name] for name in ("calls", "input tokens")}
        yield "pooled step, one batch", figures
        yield "pooled step, single requests", _measure(judge, [pooled], [[one] for one in _step()])[0]


def throttled(judge: Judge) -> Measured:
    with Server(judge) as server:
        yield "a judge that admits 32 calls", _measure(judge, [server], [_step()], admits=32)[0]


@contextlib.contextmanager
def _health_latencies(port: int) -> Iterator[list[float]]:
    """From a process of its own, so that this one's work on the batch is not taken for the server's."""
    latencies: list[float] = []
    with subprocess.Popen([sys.executable, "-m", "benchmarks.health_poll", str(port)], stdout=subprocess.PIPE) as poll:
        try:
            yield latencies
        finally:
            poll.terminate()
        latencies += map(float, poll.communicate()[0].split())


def large(judge: Judge) -> Measured:
    with Server(judge) as server:
        _measure(judge, [server], [_step()], time_scale=0.1)
        with _health_latencies(server.port) as latencies:
            figures = _measure(judge, [server], [[one for _ in range(10) for one in _step()]], admits=512)[0]
        yield "ten steps in one batch", figures | {"/health p99 ms": statistics.quantiles(latencies, n=100)[-1]}


def start(judge: Judge) -> Measured:
    started = time.perf_counter()
    with Server(judge) as server:
        seconds = time.perf_counter() - started
        yield "start to first reply; idle", {"seconds": seconds, "peak MiB": memory_mib(server.process.pid)}


SCENARIOS: dict[str, Callable[[Judge], Measured]] = {
    scenario.__name__: scenario for scenario in (steps, baseline, redis, pooling, throttled, large, start)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenarios", nargs="*", help=", ".join(SCENARIOS))
    parser.add_argument("--runs", type=int, default=5)
    options = parser.parse_args()
    runs: dict[str, list[Figures]] = {}
    with simulated_judge() as judge:
        for run, scenario in itertools.product(range(options.runs), options.scenarios or SCENARIOS):
            print(f"Run {run + 1}: {scenario}", file=sys.stderr)
            for name, figures in SCENARIOS[scenario](judge):
                runs.setdefault(name, []).append(figures)

    def median(own: list[Figures], column: str) -> str:
        return number(statistics.median(run[column] for run in own) if column in own[0] else None, _COLUMNS[column])

    rows = ([name, *(median(own, column) for column in _COLUMNS)] for name, own in runs.items())
    table([f"median of {options.runs}", *(f">{column}" for column in _COLUMNS)], rows)


if __name__ == "__main__":
    main()
