"""Fifty steps with a fifth of the judge's calls failing. Exits with 1 if a reward is wrong or memory grows."""

import statistics
import sys
from collections import Counter

from benchmarks import workload
from benchmarks.harness import memory_mib, post_at_once, simulated_judge
from reward_server.cli.output import counted
from tests.support.processes import Server

STEPS, FAULT_SHARE, TIME_SCALE = 50, 0.2, 0.02
_ALLOWED_GROWTH = 1.1
# A cache that fills within a few steps, so that any later growth is a leak.
_SETTINGS = {"JUDGE_REQUEST_TIMEOUT": 2, "JUDGE_CACHE_MEMORY_BYTES": 2 << 20}


def main() -> None:
    counts: Counter[str] = Counter({"wrong rewards": 0, "lost slots": 0})
    memory = []
    with simulated_judge() as judge, Server(judge) as clean, Server(judge, **_SETTINGS) as tried:
        for step in range(STEPS):
            rollouts = workload.step(step)
            judge.reset(time_scale=TIME_SCALE)
            expected = post_at_once([(clean.port, rollouts)])[1]
            judge.reset(time_scale=TIME_SCALE, fault_share=FAULT_SHARE)
            results = post_at_once([(tried.port, rollouts)])[1]
            calls = judge.reset()
            counts.update({"judge calls": int(calls["calls"]), "faults": int(calls["faults"])})
            counts["lost slots"] += len(rollouts) - sum(r["id"] == slot for slot, r in enumerate(results))
            for result, right in zip(results, expected, strict=False):
                counts[result["status"]] += 1
                same = (result["status"], result["reward"]) == (right["status"], right["reward"])
                counts["wrong rewards"] += not same and result["status"] != "failed"
            memory.append(memory_mib(tried.process.pid))
            print(f"Step {step + 1}: {memory[-1]:.0f} MiB", file=sys.stderr)
    early, late = statistics.median(memory[10:20]), statistics.median(memory[-10:])
    print(f"{counted(counts)}.\nMemory: {early:.0f} MiB over steps 11 to 20, and {late:.0f} MiB over the last ten.")
    sys.exit(bool(counts["wrong rewards"] or counts["lost slots"] or late > _ALLOWED_GROWTH * early))


if __name__ == "__main__":
    main()
