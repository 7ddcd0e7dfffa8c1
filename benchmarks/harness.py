"""Processes, load and measurement, for all the benchmarks."""

import asyncio
import contextlib
import json
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx
import psutil

from benchmarks.workload import Rollout
from reward_server.common.files import raise_open_file_limit
from tests.support.fake_judge import KEY

_RELEASE = "efb5b41"
MIB = 1 << 20


@dataclass(frozen=True)
class Judge:
    url: str

    @property
    def variables(self) -> dict[str, str]:
        return {"JUDGE_API_BASE": f"{self.url}/v1", "JUDGE_API_KEY": KEY, "JUDGE_MODEL": "fake"}

    def reset(self, **options: float) -> dict[str, float]:
        """The counts since the last reset."""
        return dict(httpx.post(f"{self.url}/reset", json=options, trust_env=False, verify=False).json())


@contextlib.contextmanager
def simulated_judge() -> Iterator[Judge]:
    raise_open_file_limit()
    with subprocess.Popen([sys.executable, "-m", "benchmarks.simulated_judge"], stdout=subprocess.PIPE) as process:
        assert process.stdout
        try:
            yield Judge(process.stdout.readline().decode().strip())
        finally:
            process.terminate()


@contextlib.contextmanager
def last_release() -> Iterator[Path]:
    """Yields a folder with its code."""
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.run(["git", "archive", _RELEASE], capture_output=True, check=True).stdout
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        yield Path(folder)


def cpu_seconds(pid: int) -> float:
    return float(sum(psutil.Process(pid).cpu_times()[:2]))


def memory_mib(pid: int) -> float:
    return float(psutil.Process(pid).memory_info().rss / MIB)


@contextlib.contextmanager
def peak_memory(pid: int) -> Iterator[list[float]]:
    """Yields a list whose one value is the highest resident memory so far, sampled every 50 ms."""
    peak, done = [0.0], threading.Event()

    def sample() -> None:
        with contextlib.suppress(psutil.Error):
            while not done.wait(0.05):
                peak[0] = max(peak[0], memory_mib(pid))

    thread = threading.Thread(target=sample)
    thread.start()
    try:
        yield peak
    finally:
        done.set()
        thread.join()


async def _exchange(port: int, request: bytes) -> bytes:
    # A bare socket, since an HTTP library would take from the server the cores that they share.
    reader, writer = await asyncio.open_connection("127.0.0.1", port, limit=1 << 24)
    writer.write(request)
    reply = await reader.read()
    writer.close()
    return reply


def post_at_once(batches: Sequence[tuple[int, list[Rollout]]], **options: object) -> tuple[float, list[dict[str, Any]]]:
    """Each batch to its port. Returns the seconds from the first byte sent to the last received, and all results."""
    head = b"POST /reward HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\nContent-Length: %d\r\n\r\n"
    bodies = [(port, json.dumps({"rollouts": rollouts, **options}).encode()) for port, rollouts in batches]
    requests = [(port, head % len(body) + body) for port, body in bodies]

    async def send() -> tuple[float, list[bytes]]:
        started = time.perf_counter()
        replies = await asyncio.gather(*(_exchange(*request) for request in requests))
        return time.perf_counter() - started, replies

    seconds, replies = asyncio.run(send())
    return seconds, [result for reply in replies for result in json.loads(reply.partition(b"\r\n\r\n")[2])["results"]]
