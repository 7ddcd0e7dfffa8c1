"""Processes that run checks, and are stopped when one goes over a limit."""

import asyncio
import contextlib
import json
import os
import pickle
import signal
import sys
import time
from dataclasses import dataclass, field
from typing import Any

import psutil

from reward_server.core.faults import CheckFault, FaultKind
from reward_server.core.questions import Check, Verdict
from reward_server.core.types import Unusable
from reward_server.engine.capacity import worker_count
from reward_server.profiles.modules import UserModules
from reward_server.worker import LENGTH, LONGEST

_LOADING_SECONDS = 120.0
_LONGEST_REPLY_BYTES = 4 << 20
_SAMPLE_SECONDS, _SAMPLES_PER_SEARCH = 0.05, 10
# Else NumPy starts a thread for each core in each worker, which is thousands on a large machine.
_ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1"}


class Raised(CheckFault):
    """An exception in the check, which leaves its process alive."""


class OutOfCpuTime(CheckFault):
    """A timeout that the check spent computing, so that another try would end the same way."""


@dataclass(eq=False)
class _Worker:
    process: asyncio.subprocess.Process
    code: UserModules
    home: str
    # Its memory once it had loaded each kind of check.
    loaded: dict[str, int] = field(default_factory=dict)

    def send(self, value: object) -> None:
        assert self.process.stdin
        sent = pickle.dumps(value)
        self.process.stdin.write(LENGTH.pack(len(sent)) + sent)

    async def reply(self) -> dict[str, Any]:
        assert self.process.stdout
        reply: dict[str, Any] = json.loads(await self.process.stdout.readline())
        self.code.meet(reply.pop("imported", ()))
        return reply


class Workers:
    """Processes that are started when first needed. The caller keeps to `size` checks at once, and a probe.

    They are plain subprocesses: `multiprocessing` would run the caller's script again in each.
    """

    def __init__(self) -> None:
        self.size = worker_count()
        self._idle: list[_Worker] = []
        self._all: set[_Worker] = set()

    async def run(
        self, check: Check, code: UserModules, only_load: bool = False, must_pass: bool = False
    ) -> Verdict | Unusable | None:
        """One attempt, on the process that was used last. With `only_load`, the check is imported and not run.

        Raises CheckFault. A process that fails on a check which `must_pass` is damaged, and is stopped.
        """
        worker, is_reusable = None, False
        try:
            worker = await self._take(code, code.home_of.get(check.name.rpartition(":")[0], ""))
            reply = await _exchange(worker, check, only_load)
            is_reusable = "error" not in reply or not (must_pass or only_load)
        except (OSError, ValueError, psutil.Error):
            raise CheckFault(FaultKind.ERROR, "its process ended, or could not start") from None
        finally:
            if worker and is_reusable:
                self._idle.append(worker)
            elif worker:
                await self._stop(worker)
        if "error" in reply:
            raise Raised(FaultKind.ERROR, reply["error"])
        if "unusable" in reply:
            return Unusable(*reply["unusable"])
        return None if only_load else Verdict.from_json(reply["verdict"])

    async def close(self) -> None:
        for worker in list(self._all):
            await self._stop(worker)

    async def _take(self, code: UserModules, home: str) -> _Worker:
        """A process serves one folder's modules as one load found them. A check with no `home` may use any."""
        for worker in reversed(self._idle):
            if worker.code is code and home in ("", worker.home) and worker.process.returncode is None:
                self._idle.remove(worker)
                return worker
        while self._idle and len(self._all) >= self.size * max(1, len(code.files)):
            await self._stop(self._idle.pop(0))
        home = home or next(iter(code.files), "")
        path = os.pathsep.join(filter(None, [*sys.path, home]))
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-c", "import reward_server.worker as worker; worker.serve()"),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            limit=_LONGEST_REPLY_BYTES,
            env=_ONE_THREAD | os.environ | {"PYTHONPATH": path},
            # Its own session spares it the terminal's Ctrl-C, so that a draining server can still use it.
            start_new_session=True,
        )
        self._all.add(worker := _Worker(process, code, home))
        worker.send((code.met | code.sources, code.files.get(home, {}), code.folders))
        return worker

    async def _stop(self, worker: _Worker) -> None:
        self._all.discard(worker)
        if worker.process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(worker.process.pid, signal.SIGKILL)
        await worker.process.wait()


async def _exchange(worker: _Worker, check: Check, only_load: bool) -> dict[str, Any]:
    # The limits start once the check's libraries are loaded.
    if only_load or check.name not in worker.loaded:
        worker.send((check, True))
        async with asyncio.timeout(_LOADING_SECONDS):
            if (failed := await worker.reply()) or only_load:
                return failed
        worker.loaded[check.name] = psutil.Process(worker.process.pid).memory_info().rss
    worker.send((check, False))
    reply, meter = asyncio.ensure_future(worker.reply()), None
    try:
        while not (await asyncio.wait([reply], timeout=_SAMPLE_SECONDS))[0]:
            meter = meter or _Meter(worker.process.pid, worker.loaded[check.name])
            meter.hold_to_limits(check)
        return reply.result()
    finally:
        reply.cancel()


class _Meter:
    """What one check and its child processes use. Time in which they wait for a core is not counted."""

    def __init__(self, pid: int, memory_before: int) -> None:
        self._tree, self._memory_before = [psutil.Process(pid)], memory_before
        self._sampled_at, self._samples = time.monotonic(), 0
        self._cpu: dict[int, float] = {}
        self._seconds = self._computing = 0.0

    def hold_to_limits(self, check: Check) -> None:
        assert check.seconds
        if self._samples % _SAMPLES_PER_SEARCH == 1:
            self._tree[1:] = self._tree[0].children(recursive=True)
        cpu, memory, states = 0.0, -self._memory_before, set()
        for process in self._tree:
            with contextlib.suppress(psutil.Error), process.oneshot():
                total = sum(process.cpu_times()[:2])
                cpu += total - self._cpu.get(process.pid, total)
                self._cpu[process.pid] = total
                memory += process.memory_info().rss
                states.add(process.status())
        # A long gap means that this process was kept waiting, and the reply may be there already.
        gap = min(time.monotonic() - self._sampled_at, 4 * _SAMPLE_SECONDS)
        self._sampled_at, self._samples = time.monotonic(), self._samples + 1
        if psutil.STATUS_RUNNING in states:
            self._seconds += min(gap, cpu)
        else:
            # A scheduler may have suspended it, or it may have stopped itself.
            self._seconds += gap / 4 if psutil.STATUS_STOPPED in states else gap
        self._computing += cpu
        if memory > check.memory << 20:
            raise CheckFault(FaultKind.MEMORY, f"{check.memory} MiB")
        if self._seconds > check.seconds or self._samples * _SAMPLE_SECONDS > LONGEST * check.seconds + 1:
            fault = OutOfCpuTime if self._computing > 0.8 * check.seconds else CheckFault
            raise fault(FaultKind.TIMEOUT, f"{check.seconds:g} s")
