"""Processes that run checks, and are stopped when one goes over a limit. `serve` is such a process."""

import asyncio
import contextlib
import gc
import json
import logging
import os
import pickle
import signal
import struct
import sys
import time
from dataclasses import dataclass, field
from importlib.machinery import SourceFileLoader
from types import CodeType
from typing import Any, BinaryIO

import psutil

from reward_server.common.errors import quoted
from reward_server.core.faults import CheckFault, FaultKind
from reward_server.core.fields import FieldError
from reward_server.core.questions import Check, Verdict
from reward_server.core.types import Unusable
from reward_server.engine.capacity import worker_count
from reward_server.profiles.loader import Code

_LOADING_SECONDS = 120.0
_SAMPLE_SECONDS, _SAMPLES_PER_SEARCH = 0.05, 10
# However busy the machine is, a check ends after this many times its limit.
_LONGEST = 20
_LENGTH = struct.Struct("!Q")
# Else NumPy starts a thread for each core in each worker, which is thousands on a large machine.
_ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1"}


class Raised(CheckFault):
    """An exception in the check, which leaves its process alive."""


class OutOfCpuTime(CheckFault):
    """A timeout that the check spent computing, so that another try would end the same way."""


@dataclass(eq=False)
class _Worker:
    process: asyncio.subprocess.Process
    code: Code
    # Its memory once it had loaded each kind of check.
    loaded: dict[str, int] = field(default_factory=dict)

    def send(self, value: object) -> None:
        assert self.process.stdin
        sent = pickle.dumps(value)
        self.process.stdin.write(_LENGTH.pack(len(sent)) + sent)

    async def reply(self) -> dict[str, Any]:
        assert self.process.stdout
        reply: dict[str, Any] = json.loads(await self.process.stdout.readline())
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
        self, check: Check, code: Code, only_load: bool = False, must_pass: bool = False
    ) -> Verdict | Unusable | None:
        """One attempt, on the process that was used last. With `only_load`, the check is imported and not run.

        Raises CheckFault. A process that fails on a check which `must_pass` is damaged, and is stopped.
        """
        worker, is_reusable = None, False
        try:
            worker = await self._take(code)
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

    async def _take(self, code: Code) -> _Worker:
        """A process serves one `Code`, so a reload gets new ones."""
        for worker in reversed(self._idle):
            if worker.code is code and worker.process.returncode is None:
                self._idle.remove(worker)
                return worker
        while self._idle and len(self._all) >= self.size:
            await self._stop(self._idle.pop(0))
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-c", f"import {__name__} as worker; worker.serve()"),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            env=_ONE_THREAD | os.environ | {"PYTHONPATH": os.pathsep.join([*filter(None, sys.path), *code.folders])},
            # Its own session spares it the terminal's Ctrl-C, so that a draining server can still use it.
            start_new_session=True,
        )
        self._all.add(worker := _Worker(process, code))
        worker.send(code.sources)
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
        if self._seconds > check.seconds or self._samples * _SAMPLE_SECONDS > _LONGEST * check.seconds + 1:
            fault = OutOfCpuTime if self._computing > 0.8 * check.seconds else CheckFault
            raise fault(FaultKind.TIMEOUT, f"{check.seconds:g} s")


def _received(requests: BinaryIO) -> Any:
    header = requests.read(_LENGTH.size)
    return pickle.loads(requests.read(*_LENGTH.unpack(header))) if header else None


def _import_from(sources: dict[str, bytes]) -> None:
    """The owner's modules are as they were when the profiles were loaded, whatever has been saved since."""
    from_disk = SourceFileLoader.get_code

    def get_code(self: SourceFileLoader, fullname: str) -> CodeType | None:
        return compile(sources[self.path], self.path, "exec") if self.path in sources else from_disk(self, fullname)

    SourceFileLoader.get_code = get_code  # type: ignore[method-assign, assignment]


def serve() -> None:
    """Runs the checks that come on standard input, until that ends."""
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "w", buffering=1)
    # What a check prints or reads must not be taken for a reply or a request.
    os.dup2(2, 1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    logging.getLogger("math_verify").setLevel(logging.ERROR)
    _import_from(_received(requests))
    while request := _received(requests):
        check, only_load = request
        reply: dict[str, object] = {}
        try:
            if only_load:
                check.load()
                # Else each full collection would walk all of its libraries, in the middle of some check.
                gc.freeze()
            else:
                # This ends a check that runs on after its server was killed.
                signal.alarm(int(_LONGEST * check.seconds) + 5)
                reply = {"verdict": check.verdict().to_json()}
        except FieldError as error:
            reply = {"unusable": [error.reason, str(error)]}
        except Exception as error:
            reply = {"error": f"it raised {type(error).__name__}: {quoted(error, 200)}"}
        signal.alarm(0)
        replies.write(json.dumps(reply) + "\n")
