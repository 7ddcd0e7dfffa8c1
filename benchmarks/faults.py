"""Fifty steps with a fifth of the judge's calls failing, and a worse fault in most. Exits with 1 if one shows."""

import contextlib
import statistics
import sys
from collections import Counter
from typing import Any

import httpx

from benchmarks import workload
from benchmarks.harness import memory_mib, post_at_once, simulated_judge
from benchmarks.simulated_judge import HANGS, REFUSED
from reward_server.cli.output import counted
from tests.support.processes import Server

STEPS, FAULT_SHARE, TIME_SCALE = 50, 0.2, 0.02
_ALLOWED_GROWTH = 1.1
# A cache that fills within a few steps, so that any later growth is a leak.
_SETTINGS = {"JUDGE_REQUEST_TIMEOUT": 1, "JUDGE_MAX_RETRIES": 3, "JUDGE_CACHE_MEMORY_BYTES": 2 << 20}
_TROUBLES = ("none", "questions that always fail", "a blip", "a queue", "a caller that hangs up")
_MUST_BE_ZERO = ("wrong rewards", "lost slots", "fault zeros beside real scores", "failures that were lifted")


def _tally(counts: Counter[str], results: list[dict[str, Any]], expected: list[dict[str, Any]]) -> None:
    counts["lost slots"] += len(expected) - sum(r["id"] == slot for slot, r in enumerate(results))
    statuses = Counter(result["status"] for result in results)
    counts.update(statuses)
    counts["fault zeros beside real scores"] += statuses["zeroed"] if statuses["scored"] else 0
    for result, right in zip(results, expected, strict=False):
        counts["failures that were lifted"] += result["status"] == "failed" and result["reward"] > 0
        if result["status"] in ("scored", "gated"):
            counts["wrong rewards"] += (result["status"], result["reward"]) != (right["status"], right["reward"])


def main() -> None:
    counts, memory = Counter(dict.fromkeys(_MUST_BE_ZERO, 0)), []
    with simulated_judge() as judge, Server(judge) as clean, Server(judge, **_SETTINGS) as tried:
        for step in range(STEPS):
            rollouts, trouble = workload.step(step), _TROUBLES[step % len(_TROUBLES)]
            if trouble == "questions that always fail":
                for one, mark in zip(rollouts[::50], [HANGS, REFUSED] * 6, strict=False):
                    one["response"] = one["response"].replace("Target Module:", f"Target Module: {mark}", 1)
            judge.reset(time_scale=0)
            expected = post_at_once([(clean.port, rollouts)])[1]
            more = {"a blip": {"blip_after": 200}, "a queue": {"slots": 16}}.get(trouble, {})
            judge.reset(time_scale=TIME_SCALE, fault_share=FAULT_SHARE, **more)
            if trouble == "a caller that hangs up":
                with contextlib.suppress(httpx.TimeoutException):
                    tried.http.post("/reward", json={"rollouts": rollouts}, timeout=0.5)
            _tally(counts, post_at_once([(tried.port, rollouts)])[1], expected)
            calls = judge.reset()
            counts.update({"judge calls": int(calls["calls"]), "faults": int(calls["faults"])})
            memory.append(memory_mib(tried.process.pid))
            print(f"Step {step + 1}, with {trouble}: {memory[-1]:.0f} MiB", file=sys.stderr)
    early, late = statistics.median(memory[10:20]), statistics.median(memory[-10:])
    print(f"{counted(counts)}.\nMemory: {early:.0f} MiB over steps 11 to 20, and {late:.0f} MiB over the last ten.")
    sys.exit(any(counts[name] for name in _MUST_BE_ZERO) or late > _ALLOWED_GROWTH * early)


if __name__ == "__main__":
    main()
