"""A training step against a simulated judge, beside the usual design. Names on the command line pick scenarios."""

import argparse
import contextlib
import itertools
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator

from benchmarks import judges, workload
from benchmarks.harness import Judge, last_release, memory_mib, simulated_judge
from benchmarks.measuring import SEEDS, Figures, Measured, measure, new_step, singles
from reward_server.cli.output import number, table
from tests.support.processes import Process, Redis, Server, free_port

_COLUMNS = {
    **{"seconds": ".2f", "x floor": ".3f", "CPU ms/rollout": ".2f", "peak MiB": ".0f"},
    **{"calls": ",.0f", "input tokens": ",.0f", "/health p99 ms": ".0f"},
}


def steps(judge: Judge, **variables: str) -> Measured:
    with Server(judge, PYTHONSAFEPATH=1, **variables) as server:
        # A run has hundreds of steps, so the first of each kind, which grows the process, is shown apart.
        yield "first step, one batch", measure(judge, [server], [new_step()])[0]
        yield "first step, 512 single requests", measure(judge, [server], singles(new_step()))[0]
        rollouts = new_step()
        yield "cold step, one batch", (cold := measure(judge, [server], [rollouts])[0])
        yield "fully cached step", measure(judge, [server], [rollouts], cold["floor"])[0]
        yield "cold step, 512 single requests", measure(judge, [server], singles(new_step()))[0]


def baseline(judge: Judge) -> Measured:
    for calls in (512, 64):
        command = [sys.executable, "-m", "uvicorn", "benchmarks.baseline:app", "--port", port := free_port()]
        with Process(command, port, **judge.variables, JUDGE_MAX_CONCURRENT=calls) as server:
            measure(judge, [server], [new_step()], time_scale=0.1)
            yield f"baseline at {calls} calls", measure(judge, [server], [new_step()])[0]


def redis(judge: Judge) -> Measured:
    with Redis() as store, Server(judge, REDIS_URL=store.url) as one, Server(judge, REDIS_URL=store.url) as other:
        measure(judge, [one, other], [new_step(), new_step()], time_scale=0.1)
        first, second = (rollouts := new_step())[:256], rollouts[256:]
        yield "two replicas, half a cold step each", measure(judge, [one, other], [first, second])[0]
        rollouts = new_step()
        yield "cold step, with Redis", (cold := measure(judge, [one], [rollouts])[0])
        time.sleep(0.5)
        yield "cached step, read from Redis", measure(judge, [other], [rollouts], cold["floor"])[0]


def pooling(judge: Judge) -> Measured:
    rollouts = new_step()
    with Server(judge) as plain, Server(judge, JUDGE_POOLING="group") as pooled:
        alone, expected = measure(judge, [plain], [rollouts], time_scale=0.1)
        figures, rewards = measure(judge, [pooled], [rollouts])
        if rewards != expected:
            sys.exit("Pooling changed the rewards.")
        yield "the same step without pooling", {name: alone[name] for name in ("calls", "input tokens")}
        yield "pooled step, one batch", figures
        yield "pooled step, single requests", measure(judge, [pooled], singles(new_step()))[0]


def kinds(judge: Judge) -> Measured:
    with Server(judge) as server:
        measure(judge, [server], [workload.rubric_step(next(SEEDS))], time_scale=0.1)
        yield "rubric step on conversations", measure(judge, [server], [workload.rubric_step(next(SEEDS))])[0]
    with Server(judge, "--profile", "exact") as server:
        yield "512 exact checks", measure(judge, [server], [workload.exact_step()])[0]


def peer(judge: Judge) -> Measured:
    """With no server around it, and after its first call."""
    step = json.dumps(workload.rubric_step(next(SEEDS))).encode()
    variables = (
        os.environ
        | judge.variables
        | {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_LOG": "ERROR", "NO_PROXY": "127.0.0.1"}
    )
    for calls in ("per_item", "per_criterion"):
        judge.reset()
        command = [".venv-peer/bin/python", "-m", "benchmarks.peer", calls]
        printed = subprocess.run(command, input=step, env=variables, stdout=subprocess.PIPE, check=True).stdout
        seconds, counts = float(printed.split()[-1]), judge.reset()
        yield (
            f"autorubric, {calls}",
            {"seconds": seconds, "x floor": seconds / counts["slowest"], "calls": counts["calls"]},
        )


def release(judge: Judge) -> Measured:
    """The steps again, with the code of the last release."""
    with last_release() as folder:
        yield from ((f"last release: {name}", figures) for name, figures in steps(judge, PYTHONPATH=str(folder)))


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
        measure(judge, [server], [new_step()], time_scale=0.1)
        with _health_latencies(server.port) as latencies:
            figures = measure(judge, [server], [[one for _ in range(10) for one in new_step()]], admits=512)[0]
        yield "ten steps in one batch", figures | {"/health p99 ms": statistics.quantiles(latencies, n=100)[-1]}


def start(judge: Judge) -> Measured:
    started = time.perf_counter()
    with Server(judge) as server:
        seconds = time.perf_counter() - started
        yield "start to first reply; idle", {"seconds": seconds, "peak MiB": memory_mib(server.process.pid)}


SCENARIOS: dict[str, Callable[[Judge], Measured]] = {
    scenario.__name__: scenario
    for scenario in (
        *(steps, release, baseline, kinds, peer, redis, pooling, large, start),
        *(judges.tail, judges.throttled, judges.queueing, judges.addresses, judges.oversight, judges.many_runs),
    )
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
                print(f"  {name}: {figures['seconds']:.2f} s" if "seconds" in figures else f"  {name}", file=sys.stderr)
                runs.setdefault(name, []).append(figures)

    def median(own: list[Figures], column: str) -> str:
        return number(statistics.median(run[column] for run in own) if column in own[0] else None, _COLUMNS[column])

    rows = ([name, *(median(own, column) for column in _COLUMNS)] for name, own in runs.items())
    table([f"median of {options.runs}", *(f">{column}" for column in _COLUMNS)], rows)


if __name__ == "__main__":
    main()
