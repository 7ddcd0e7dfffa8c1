"""Scenarios of `make bench` with judges that straggle, throttle or queue, or that have several addresses."""

import json
import tempfile
from pathlib import Path

from benchmarks.harness import Judge, memory_mib, simulated_judge
from benchmarks.measuring import Measured, measure, new_step, singles
from tests.support.processes import Server

_TAIL_SHARE = 0.02


def tail(judge: Judge) -> Measured:
    with Server(judge) as server, Server(judge, JUDGE_HEDGE=0) as unhedged:
        yield "long tail, one batch", measure(judge, [server], [new_step()], tail_share=_TAIL_SHARE)[0]
        yield "long tail, single requests", measure(judge, [server], singles(new_step()), tail_share=_TAIL_SHARE)[0]
        yield "long tail, JUDGE_HEDGE=0", measure(judge, [unhedged], [new_step()], tail_share=_TAIL_SHARE)[0]


def throttled(judge: Judge) -> Measured:
    with Server(judge) as server:
        yield "a judge that admits 32 calls", measure(judge, [server], [new_step()], admits=32, time_scale=0.2)[0]


def queueing(judge: Judge) -> Measured:
    with Server(judge, JUDGE_REQUEST_TIMEOUT=2) as server:
        for name in ("a judge that queues, first step", "a judge that queues, next step"):
            yield name, measure(judge, [server], [new_step()], slots=32, time_scale=0.1)[0]


def addresses(judge: Judge) -> Measured:
    """The floor is the step's time on one address."""
    load, floor = {"slots": 16, "time_scale": 0.1}, None
    with simulated_judge() as second, simulated_judge() as third, tempfile.TemporaryDirectory() as folder:
        for name, own in (("one address of 16 slots", [judge]), ("three such addresses", [judge, second, third])):
            config = Path(folder, "server.toml")
            config.write_text(f"[judges.default]\napi_base = {json.dumps([f'{one.url}/v1' for one in own])}")
            with Server(judge, "--config", config, JUDGE_API_BASE="") as server:
                for other in own[1:]:
                    other.reset(**load)
                figures = measure(judge, [server], [new_step()], floor, **load)[0]
            floor = figures["seconds"]
            yield name, {column: figures[column] for column in ("seconds", "x floor")}


def _with_second_opinion(folder: str, strong: Judge, share: float) -> Path:
    table = f'api_base = "{strong.url}/v1"\nmodel = "strong"\napi_key_env = "JUDGE_API_KEY"'
    (config := Path(folder, "server.toml")).write_text(
        f'[judges.strong]\n{table}\ncache_memory_bytes = 1000000\n[second_opinion]\njudge = "strong"\nshare = {share}'
    )
    return config


def many_runs(judge: Judge) -> Measured:
    """The caches are small, so that they fill early and any later growth is a leak."""
    with simulated_judge() as strong, tempfile.TemporaryDirectory() as folder:
        config = _with_second_opinion(folder, strong, share=0.2)
        judge.reset(time_scale=0)
        strong.reset(time_scale=0)
        with Server(judge, "--config", config, JUDGE_CACHE_MEMORY_BYTES=1_000_000) as server:
            for run in range(1, 601):
                rollouts = new_step()
                for step in range(2):
                    server.score(*rollouts[32 * step :][:32], run=f"run {run}", step=step)
                if run % 200 == 0:
                    yield f"after {run} runs with a second opinion", {"peak MiB": memory_mib(server.process.pid)}


def oversight(judge: Judge) -> Measured:
    """The floor is a step's time with neither."""
    with simulated_judge() as strong, tempfile.TemporaryDirectory() as folder:
        config = _with_second_opinion(folder, strong, share=0.02)
        with Server(judge, REWARD_DRIFT_ALERTS=0) as plain, Server(judge, "--config", config) as watched:
            for server in (plain, watched):
                measure(judge, [server], [new_step()], time_scale=0.1)
            floor = measure(judge, [plain], [rollouts := new_step()])[0]["seconds"]
            yield "with second opinion and drift alerts", measure(judge, [watched], [rollouts], floor)[0]
