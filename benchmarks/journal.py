"""`audit` and `replay` on a made-up run of 200 steps of 512 rollouts, for each task."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.harness import MIB, peak_memory
from reward_server.cli.output import table
from tests.support.processes import COMMAND, environment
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
    table(["task", ">journal MiB", "command", ">seconds", ">peak MiB", ">page KiB"], rows)


if __name__ == "__main__":
    main()
