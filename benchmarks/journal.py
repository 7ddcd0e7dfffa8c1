"""`audit`, `replay` and the console on a made-up run of 200 steps of 512 rollouts, for each task."""

import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import httpx

from benchmarks.harness import MIB, peak_memory, simulated_judge
from benchmarks.measuring import measure, new_step
from reward_server.cli.output import table
from tests.support.processes import COMMAND, Process, Server, environment, free_port, until
from tests.support.runs import Policy, write_run

STEPS, ONSET = 200, 150


def _policy_at(step: int) -> Policy:
    gamed = step >= ONSET
    return Policy(bullets=12 if gamed else 5, question_words=40, plan_words=1300, tic=15 if gamed else 2)


def _measure(*arguments: object) -> list[str]:
    started = time.perf_counter()
    command = [*COMMAND, *map(str, arguments)]
    with subprocess.Popen(command, env=environment(), stdout=sys.stderr) as process, peak_memory(process.pid) as peak:
        if process.wait():
            sys.exit(f"{arguments[0]} failed.")
    return [f"{time.perf_counter() - started:.0f}", f"{peak[0]:.0f}"]


def _console(journal: Path) -> dict[str, float]:
    """Seconds to index, and for each view to be served."""
    with Process([*COMMAND, "console", journal, "--port", port := free_port()], port) as console:
        http, started = httpx.Client(base_url=console.url, timeout=60, trust_env=False), time.perf_counter()
        while "Reading the journal" in (page := http.get("/")).text:
            time.sleep(0.5)
        seconds = {"index": time.perf_counter() - started, "runs": page.elapsed.total_seconds()}
        run = re.findall(r"run=(\w+)", page.text)[0]
        for view in ("run", "step", "rollout"):
            rollout = [*re.findall(r"rollout=(\w+)", page.text), ""][0]
            page = http.get(
                f"/console/{view}", params={"run": run, "step": ONSET, "rollout": rollout}
            ).raise_for_status()
            seconds[view] = page.elapsed.total_seconds()
    return seconds


def _live(journal: Path) -> dict[str, float]:
    """What reading the journal costs a server's steps, and how soon a new step shows."""
    with simulated_judge() as judge, Server(judge, "--journal", journal) as server:

        def step_time() -> float:
            return measure(judge, [server], [new_step()])[0]["x floor"]

        step_time()
        unread, reading = [step_time() for _ in range(3)], []
        while "Reading the journal" in server.http.get("/").text:
            reading.append(step_time())
        judge.reset(time_scale=0)
        server.score(*new_step(), run="live", step=0)
        until(lambda: "steps 0–0" in server.http.get("/").text.partition(">live<")[2])
        server.score(*new_step(), run="live", step=1)
        started = time.perf_counter()
        until(lambda: "steps 0–1 " in server.http.get("/").text.partition(">live<")[2])
        shown = time.perf_counter() - started
    return {"a step while it indexes, x one before": median(reading) / median(unread), "a new step shows": shown}


def main() -> None:
    rows = []
    for task, parent in (("task1", "tm_only"), ("task2", "rubric_v2")):
        with tempfile.TemporaryDirectory() as folder:
            print(f"Writing a {task} journal", file=sys.stderr)
            journal = write_run(Path(folder, "journal"), _policy_at, task, STEPS, groups=64, size=8)
            size = sum(file.stat().st_size for file in journal.glob("*.jsonl")) // MIB
            page, profile = Path(folder, "report.html"), Path(folder, "shorter.toml")
            profile.write_text(f'extends = "{parent}"\nlength.answer = [{{ threshold = 300, rate = 0.01 }}]')
            audit = _measure("audit", journal, "--html", page)
            rows.append([task, size, "audit --html", *audit, page.stat().st_size // 1024])
            rows.append([task, size, "replay", *_measure("replay", journal, "--profile", profile), "-"])
            figures = _console(journal) | (_live(journal) if task == "task1" else {})
            rows += [[task, size, f"console: {name}", f"{value:.2f}", "-", "-"] for name, value in figures.items()]
    table(["task", ">journal MiB", "command", ">seconds", ">peak MiB", ">page KiB"], rows)


if __name__ == "__main__":
    main()
