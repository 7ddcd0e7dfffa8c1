"""Fifty steps on two replicas, through a dead address, an empty account and a reload. Exits with 1 if one shows."""

import contextlib
import json
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from benchmarks import workload
from benchmarks.harness import post_at_once, simulated_judge
from reward_server.cli.output import counted
from tests.support.processes import Redis, Server

STEPS, DEAD, BROKE, RELOADED = 50, range(10, 20), range(25, 30), 40
_TABLE = 'model = "fake"\napi_key_env = "JUDGE_API_KEY"\nprobe_interval = 0.2\nunavailable_after = 1\nprice_input = 1\n'
_PROFILES = ['extends = "tm_only"\n', 'extends = "tm_only"\ncount.soft_rate = 0.5\ncount.free_extra = 0\n']


def main() -> None:
    counts = Counter(dict.fromkeys(["lost steps", "requests that mix judges", "requests with wrong rewards"], 0))
    billed = 0.0
    with contextlib.ExitStack() as stack:
        *first, spare, steady = (stack.enter_context(simulated_judge()) for _ in range(5))
        folder, store = Path(stack.enter_context(tempfile.TemporaryDirectory())), stack.enter_context(Redis())
        bases = json.dumps([f"{one.url}/v1" for one in first])
        (config := folder / "server.toml").write_text(
            f'[judges.default]\napi_base = {bases}\nfallback = "spare"\n{_TABLE}'
            f'[judges.spare]\napi_base = "{spare.url}/v1"\n{_TABLE}'
        )
        (profile := folder / "own.toml").write_text(_PROFILES[0])
        options, variables = ("--config", config, "--profile", profile), {"JUDGE_API_BASE": "", "REDIS_URL": store.url}
        replicas = [stack.enter_context(Server(spare, *options, **variables)) for _ in range(2)]
        clean = stack.enter_context(Server(steady, "--profile", profile))
        steady.reset(time_scale=0)
        for step in range(STEPS):
            for judge in (*first, spare):
                troubles = {"dead": judge is first[0] and step in DEAD, "broke": judge is not spare and step in BROKE}
                billed += judge.reset(time_scale=0.02, **troubles)["input_tokens"]
            if step == RELOADED:
                profile.write_text(_PROFILES[1])
                for server in (*replicas, clean):
                    server.http.post("/reload").raise_for_status()
            rollouts = workload.step(step)
            expected = [result["reward"] for result in post_at_once([(clean.port, rollouts)])[1]]
            results = post_at_once([(replicas[0].port, rollouts[:256]), (replicas[1].port, rollouts[256:])])[1]
            counts["lost steps"] += any(result["status"] not in ("scored", "gated") for result in results)
            for half in (slice(256), slice(256, None)):
                judges = {result["judge"] for result in results[half]}
                counts["requests that mix judges"] += len(judges) > 1
                counts["requests with wrong rewards"] += [r["reward"] for r in results[half]] != expected[half]
                counts[f"requests judged by {min(judges)}"] += 1
        time.sleep(3)
        billed += sum(judge.reset()["input_tokens"] for judge in (*first, spare))
        booked = sum(run["input_tokens"] for run in replicas[0].http.get("/status").json()["runs"].values())
    print(f"{counted(counts)}.\nThe ledger has {booked / billed:.2%} of the tokens that the judges counted.")
    sys.exit(any(list(counts.values())[:3]) or abs(booked / billed - 1) > 0.01)


if __name__ == "__main__":
    main()
