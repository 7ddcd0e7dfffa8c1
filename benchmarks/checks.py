"""The `math` check against math-verify in a process pool, on the same cores and the same answers.

python -m benchmarks.checks [FILE.jsonl] [--runs N]

Each line of the file has a `question`, its `answer` and a list of `responses`. Without a file, they are made up.
"""

import argparse
import asyncio
import json
import multiprocessing
import os
import random
import re
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import psutil

from benchmarks.harness import MIB, peak_memory
from benchmarks.workload import Rollout
from reward_server.cli.output import number, table
from reward_server.engine.capacity import worker_count
from tests.support.processes import Server

Problem = dict[str, Any]
Figures = dict[str, float]

_GROUPS, _GROUP_SIZE, _CHARS = 512, 16, 20_000
# As many as slime keeps.
_CONNECTIONS = 64
_AIMS = {"one batch": 0.5, "one request each": 1.5, "a large step": 0.33}
_COLUMNS = {
    **{"rollouts": ",.0f", "seconds": ".2f", "pool seconds": ".2f", "x pool": ".2f", "aim": ".2f"},
    **{"CPU x pool": ".2f", "x a tenth": ".1f", "server MiB": ".0f", "workers MiB": ".0f"},
}
# Starts the processes and builds their grammars, on both sides.
_WARM_UP = [{"answer": rf"\frac{{1}}{{{n}}}", "response": r"\boxed{\sqrt{2}}"} for n in range(2, 40)]
# Two in three are whole numbers.
_FORMS = (
    *["{0}"] * 12,
    "{0}.{1}",
    r"\frac{{{1}}}{{{0}}}",
    r"\frac{{{0}}}{{{1}}}",
    r"{0}\sqrt{{{1}}}",
    "({0}, {1})",
    "{1}x + {0}",
)
_STEPS = (
    "First, we put {0} in place of \\(x\\), which gives \\({0} \\cdot {1} = {2}\\).",
    "Wait, let me check that again. The sum of {0} and {1} is not {2}, so another way is needed.",
    "Both sides can be divided by {1}:\n\\[\n\\frac{{{2}}}{{{1}}} = {0}\n\\]",
    "**Step {1}.** The area of the triangle is half of its base times its height, and $h \\le {0}$.",
)


def made_up() -> Iterator[Problem]:
    """100 problems with 8 responses each, of which about a third are wrong."""
    draw = random.Random(0)

    def working() -> str:
        pairs = ((draw.randint(2, 99), draw.randint(2, 9)) for _ in range(draw.randint(8, 20)))
        return "\n\n".join(draw.choice(_STEPS).format(one, other, one * other) for one, other in pairs)

    for index in range(100):
        form = draw.choice(_FORMS)
        values = [form.format(draw.randint(2, 999), draw.choice((2, 3, 5, 7))) for _ in range(4)]
        given = draw.choices(values, (12, 3, 2, 1), k=8)
        responses = [f"{working()}\n\nSo the final answer is \\(\\boxed{{{value}}}\\)." for value in given]
        yield {"question": f"Let $f(x) = x^2 + {index}x$. What follows?", "answer": values[0], "responses": responses}


def rollouts_of(problems: list[Problem]) -> list[Rollout]:
    return [
        {"prompt": one["question"], "answer": one["answer"], "response": text}
        for one in problems
        for text in one["responses"]
    ]


def large_step(problems: list[Problem]) -> list[Rollout]:
    """Each response follows other responses' working. That is not marked as thinking, so all of it must be read."""
    draw = random.Random(0)
    working = [re.sub(r"\\boxed", "", text) for one in problems for text in one["responses"]]
    rollouts = []
    for group in range(_GROUPS):
        one = problems[group % len(problems)]
        for text in draw.choices(one["responses"], k=_GROUP_SIZE):
            while len(text) < _CHARS:
                text = f"{draw.choice(working)}\n\n{text}"
            prompt = f"Problem {group}. {one['question']}"
            rollouts.append({"prompt": prompt, "answer": one["answer"], "response": text[-_CHARS:]})
    return rollouts


def _is_right(rollout: Rollout) -> bool:
    from math_verify import parse, verify

    return bool(verify(parse(rf"\boxed{{{rollout['answer']}}}"), parse(rollout["response"])))


def _cpu_seconds(processes: list[psutil.Process]) -> float:
    return float(sum(sum(process.cpu_times()[:2]) for process in processes))


def in_a_pool(rollouts: list[Rollout]) -> tuple[float, float]:
    """The seconds that the library takes, and its CPU seconds."""
    with ProcessPoolExecutor(worker_count(), multiprocessing.get_context("spawn")) as pool:
        list(pool.map(_is_right, _WARM_UP))
        # A process that took no part in that may still be starting.
        list(pool.map(_is_right, _WARM_UP * 8))
        processes = [psutil.Process(), *psutil.Process().children()]
        cpu, started = _cpu_seconds(processes), time.perf_counter()
        list(pool.map(_is_right, rollouts, chunksize=8))
        return time.perf_counter() - started, _cpu_seconds(processes) - cpu


async def _post(port: int, bodies: list[bytes]) -> list[bytes]:
    """Bare sockets, since an HTTP library would take from the server the cores that they share."""
    waiting, replies = iter(bodies), []

    async def connection() -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for body in waiting:
            writer.write(b"POST /reward HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n" % len(body))
            # In pieces, as asyncio moves all that is unsent after each send.
            for start in range(0, len(body), MIB):
                writer.write(body[start : start + MIB])
                await writer.drain()
            head = await reader.readuntil(b"\r\n\r\n")
            replies.append(await reader.readexactly(int(re.findall(rb"content-length: (\d+)", head)[0])))
        writer.close()

    await asyncio.gather(*(connection() for _ in range(min(_CONNECTIONS, len(bodies)))))
    return replies


def on_a_server(batches: list[list[Rollout]]) -> Figures:
    """A new server for each measurement, so that it remembers no answer."""
    bodies = [json.dumps({"rollouts": batch, "profile": "math"}).encode() for batch in batches]
    with Server() as server:
        server.score(*_WARM_UP, profile="math")
        own = psutil.Process(server.process.pid)
        cpu = _cpu_seconds([own, *own.children()])
        with peak_memory(own.pid) as peak:
            started = time.perf_counter()
            replies = asyncio.run(_post(server.port, bodies))
            seconds = time.perf_counter() - started
        figures = {"seconds": seconds, "CPU": _cpu_seconds([own, *own.children()]) - cpu, "server MiB": peak[0]}
        figures["workers MiB"] = sum(worker.memory_info().rss for worker in own.children()) / MIB
    statuses = [result["status"] for reply in replies for result in json.loads(reply)["results"]]
    if statuses != ["scored"] * sum(map(len, batches)):
        sys.exit("A rollout was invalid, failed or was lost, so the figures would mean nothing.")
    return figures | {"rollouts": len(statuses)}


def measured(name: str, rollouts: list[Rollout]) -> Figures:
    figures = on_a_server([[one] for one in rollouts] if name == "one request each" else [rollouts])
    if name == "a large step":
        figures["x a tenth"] = figures["seconds"] / on_a_server([rollouts[: len(rollouts) // 10]])["seconds"]
    seconds, cpu = in_a_pool(rollouts)
    ratios = {"x pool": figures["seconds"] / seconds, "CPU x pool": figures["CPU"] / cpu}
    return figures | ratios | {"pool seconds": seconds, "aim": _AIMS[name]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("file", nargs="?", type=Path)
    parser.add_argument("--runs", type=int, default=3, help="each figure is the median of so many runs")
    parser.add_argument("--only", choices=_AIMS)
    options = parser.parse_args()
    lines = options.file.read_bytes().splitlines() if options.file else None
    problems = list(made_up() if lines is None else map(json.loads, filter(bytes.strip, lines)))
    rows = []
    for name in [options.only] if options.only else _AIMS:
        rollouts, runs = (large_step if name == "a large step" else rollouts_of)(problems), defaultdict(list)
        for _ in range(options.runs):
            for column, value in measured(name, rollouts).items():
                runs[column].append(value)
        medians = {column: statistics.median(values) for column, values in runs.items()}
        rows.append([name, *(number(medians.get(column), form) for column, form in _COLUMNS.items())])
    table([f"median of {options.runs}", *(f">{column}" for column in _COLUMNS)], rows)
    print(f"{worker_count()} workers on each side, and a load of {os.getloadavg()[0]:.1f} in the last minute.")


if __name__ == "__main__":
    main()
