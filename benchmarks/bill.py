"""The bill and the time of a Task 1 step with and without priming, on a judge with DeepSeek's cache rules."""

import argparse
import statistics
import sys
from collections.abc import Callable
from typing import NamedTuple

from benchmarks import workload
from benchmarks.harness import post_at_once
from reward_server.cli.output import number, table
from reward_server.common.files import raise_open_file_limit
from tests.support.caching_judge import CachingJudge
from tests.support.processes import Server

# Dollars for a million tokens of deepseek-v4-flash in May 2026.
_MISS, _HIT, _OUTPUT = 0.14, 0.0028, 0.28
_CALL_TOKENS = 5_400
_COLUMNS = {"dollars": ".3f", "x bill": ".2f", "seconds": ".2f", "x time": ".2f", "calls": ",.0f", "hits": ",.0f"}


def _fixed(fresh: int, output: int) -> float:
    """As in the other benchmarks."""
    return 2 + output / 100


def _reading(fresh: int, output: int) -> float:
    """As long as `_fixed` with nothing cached, but three quarters of its 2 s go to reading."""
    return 0.5 + 1.5 * fresh / _CALL_TOKENS + output / 100


class Case(NamedTuple):
    seconds: Callable[[int, int], float]
    is_batch: bool = True
    cache_delay: float = 0
    pause: float = 0


class Step(NamedTuple):
    dollars: float
    seconds: float
    calls: int
    hits: int
    rewards: list[float]


_CASES = {
    "a fixed wait, one batch": Case(_fixed),
    "a fixed wait, single requests": Case(_fixed, is_batch=False),
    "reading takes time, one batch": Case(_reading),
    "reading takes time, single requests": Case(_reading, is_batch=False),
    "a cache that takes 2 s, no pause": Case(_reading, cache_delay=2),
    "a cache that takes 2 s, a pause of 2 s": Case(_reading, cache_delay=2, pause=2),
}


def step(judge: CachingJudge, port: int, seed: int, is_batch: bool) -> Step:
    rows = workload.step(seed)
    for record in (judge.usage, judge.calls, judge.hits):
        record.clear()
    seconds, results = post_at_once([(port, batch) for batch in ([rows] if is_batch else [[row] for row in rows])])
    if len(results) != len(rows) or {result["status"] for result in results} != {"scored", "gated"}:
        sys.exit("A rollout failed or was lost, so the figures would mean nothing.")
    cached, written = judge.usage["prompt_cache_hit_tokens"], judge.usage["completion_tokens"]
    dollars = (_MISS * (judge.usage["prompt_tokens"] - cached) + _HIT * cached + _OUTPUT * written) / 1e6
    return Step(dollars, seconds, len(judge.calls), sum(judge.hits), [result["reward"] for result in results])


def steps(case: Case, is_primed: bool, runs: int) -> list[Step]:
    with CachingJudge() as judge:
        judge.seconds, judge.delay = case.seconds, case.cache_delay
        with Server(judge, JUDGE_PRIME_CACHE=int(is_primed), JUDGE_PRIME_PAUSE=case.pause) as server:
            # The first step leaves the instructions in the judge's cache, as any earlier step of a run does.
            return [step(judge, server.port, seed, case.is_batch) for seed in range(runs + 1)][1:]


def medians(measured: list[Step]) -> dict[str, float]:
    names = ("dollars", "seconds", "calls", "hits")
    return {name: statistics.median(getattr(one, name) for one in measured) for name in names}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3)
    runs, rows = parser.parse_args().runs, []
    raise_open_file_limit()
    for name, case in _CASES.items():
        plain, primed = steps(case, False, runs), steps(case, True, runs)
        if [one.rewards for one in plain] != [one.rewards for one in primed]:
            sys.exit("Priming changed a reward.")
        before, after = medians(plain), medians(primed)
        after |= {"x bill": after["dollars"] / before["dollars"], "x time": after["seconds"] / before["seconds"]}
        for label, figures in ((name, before), ("  primed", after)):
            rows.append([label, *(number(figures.get(column), form) for column, form in _COLUMNS.items())])
    table([f"median of {runs}", *(f">{column}" for column in _COLUMNS)], rows)


if __name__ == "__main__":
    main()
