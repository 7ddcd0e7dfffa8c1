"""The journal's index, `audit` and the console on made-up runs, and what following a run costs its steps."""

import argparse
import contextlib
import gzip
import html
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import httpx

from benchmarks.harness import MIB, last_release, peak_memory, simulated_judge
from benchmarks.measuring import measure, new_step
from reward_server.cli.output import table
from reward_server.journal.files import opened, segments_of
from reward_server.journal.retention import compress
from tests.support.processes import COMMAND, ROOT, Process, Server, environment, free_port

STEPS, ONSET, COPIES = 200, 150, 10
# Each release writes the same run with its own code.
_WRITE = f"""
import pathlib, sys
from tests.support.runs import Policy, write_run
def policy_at(step):
    bullets, tic = (12, 15) if step >= {ONSET} else (5, 2)
    return Policy(bullets=bullets, question_words=40, plan_words=1300, tic=tic)
write_run(pathlib.Path(sys.argv[1]), policy_at, sys.argv[2], {STEPS}, groups=64, size=8)
"""
_WHEN = re.compile(rb'"time":(\d+),"run":"run","step":\d+')
Row = list[str]


def _mib(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file()) // MIB


def _written(journal: Path, task: str, tree: Path) -> Path:
    subprocess.run([sys.executable, "-c", _WRITE, journal, task], cwd=tree, check=True)
    compress(journal)
    return journal


def _command(cache: Path, *arguments: object, tree: Path = ROOT) -> tuple[float, float]:
    """Its seconds and its peak memory."""
    command, started = [*COMMAND, *map(str, arguments)], time.perf_counter()
    variables = environment(XDG_CACHE_HOME=cache, PYTHONPATH=tree)
    with (
        subprocess.Popen(command, env=variables, cwd=tree, stdout=subprocess.DEVNULL) as process,
        peak_memory(process.pid) as peak,
    ):
        if process.wait():
            sys.exit(f"{arguments[0]} failed.")
    return time.perf_counter() - started, peak[0]


def first_index(folder: Path) -> Iterator[Row]:
    """`audit` with no index, by turns with the last release's."""
    cache = folder / "cache"
    with last_release() as release:
        for task in ("task1", "task2"):
            own, old = _written(folder / task, task, ROOT), _written(folder / "released", task, release)
            pairs = []
            for _ in range(3):
                shutil.rmtree(cache, ignore_errors=True)
                pairs.append((_command(cache, "audit", old, tree=release), _command(cache, "audit", own)))
            before, now = (sorted(side)[1] for side in zip(*pairs, strict=True))
            size = f"a journal of {_mib(own)} MiB, and an index of {_mib(cache)} MiB"
            runs = {
                f"the last release's audit, on its journal of {_mib(old)} MiB": before,
                f"audit with no index, on {size}": now,
                "audit --html with the index": _command(cache, "audit", own, "--html", folder / "report.html"),
                "audit with no index, on the last release's journal": _command(cache, "audit", old),
                "replay with the index": _command(cache, "replay", own),
            }
            for name, (seconds, peak) in runs.items():
                yield [f"{task}: {name}", f"{seconds:.1f}", f"{seconds / before[0]:.2f}", f"{peak:.0f}"]
            shutil.rmtree(old)


def _ten_times(source: Path, journal: Path) -> None:
    """The run's steps over and over, with later numbers."""
    shutil.copytree(source / "papers", journal / "papers")
    for copy in range(COPIES):

        def later(found: re.Match[bytes], shift: int = copy * STEPS) -> bytes:
            return b'"time":%d,"run":"run","step":%d' % (step := int(found[1]) + shift, step)

        for number, segment in enumerate(segments_of(source)):
            with opened(segment.path) as stream:
                packed = gzip.compress(_WHEN.sub(later, stream.read()), 3)
            (journal / f"run.{copy:03}{number:03}.jsonl.gz").write_bytes(packed)


def restart(folder: Path) -> Iterator[Row]:
    """The console on a million rollouts that have been indexed."""
    source, journal, cache = folder / "task1", folder / "long", folder / "long-cache"
    _ten_times(source if source.exists() else _written(source, "task1", ROOT), journal)
    seconds, peak_mib = _command(cache, "audit", journal)
    yield [f"a first index of {_mib(journal)} MiB, into {_mib(cache)} MiB", f"{seconds:.0f}", "", f"{peak_mib:.0f}"]
    started, port = time.perf_counter(), free_port()
    with (
        Process([*COMMAND, "console", journal, "--port", port], port, XDG_CACHE_HOME=cache) as console,
        peak_memory(console.process.pid) as peak,
        httpx.Client(base_url=console.url, timeout=60, trust_env=False, verify=False) as http,
    ):
        (run,) = re.findall(r'href="/console/run\?run=(\w+)', http.get("/").text)
        times = {"from its start to its first page": time.perf_counter() - started}
        step = f"/console/step?run={run}&step={COPIES * STEPS // 2 + ONSET}"
        views = {"a run": f"/console/run?run={run}", "a step": step, "a step, filtered by a text": f"{step}&text=the"}
        views |= {f"a search for {text}": f"/console/search?run={run}&text={text}" for text in ("the", "nothing")}
        for name, url in views.items():
            times[name] = http.get(url).raise_for_status().elapsed.total_seconds()
        url = html.unescape(re.findall(r'href="(/console/rollout[^"]+)', http.get(step).text)[0])
        times["a rollout"] = http.get(url).raise_for_status().elapsed.total_seconds()
    yield from ([f"the console: {name}", f"{own:.2f}", "", f"{peak[0]:.0f}"] for name, own in times.items())


@contextlib.contextmanager
def _open_page(server: Server) -> Iterator[None]:
    """Asks for the first run's page as often as a browser does."""
    done = threading.Event()

    def read() -> None:
        while not done.wait(2):
            for url in re.findall(r'href="(/console/run[^"]+)', server.http.get("/").text)[:1]:
                server.http.get(url).raise_for_status()

    (thread := threading.Thread(target=read)).start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def steps(folder: Path) -> Iterator[Row]:
    """By turns on a server with the journal, the alerts and an open console, and on one with none of them."""
    with (
        simulated_judge() as judge,
        Server(judge, REWARD_DRIFT_ALERTS=0) as bare,
        Server(judge, "--journal", folder / "live", XDG_CACHE_HOME=folder / "cache") as full,
    ):
        for name, options in (("a step", {}), ("a step whose judge takes no time", {"time_scale": 0.0})):
            sides: tuple[list[float], list[float]] = [], []
            for _ in range(3):
                for side, server in zip(sides, (bare, full), strict=True):
                    with _open_page(server) if server is full else contextlib.nullcontext():
                        figures = [measure(judge, [server], [new_step()], **options)[0] for _ in range(5)]
                    side.extend(own["seconds" if options else "x floor"] for own in figures)
                    # What the one server does after its steps must not slow the other's.
                    time.sleep(3)
            yield [f"{name}, with everything on", "", f"{median(sides[1]) / median(sides[0]):.2f}", ""]


def main() -> None:
    scenarios = {one.__name__: one for one in (first_index, restart, steps)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", choices=scenarios)
    with tempfile.TemporaryDirectory() as folder:
        rows = [row for name in parser.parse_args().only or scenarios for row in scenarios[name](Path(folder))]
    table(["", ">seconds", ">ratio", ">peak MiB"], rows)


if __name__ == "__main__":
    main()
