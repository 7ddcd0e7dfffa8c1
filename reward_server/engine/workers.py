"""Checks that could take long, each in a process that can be stopped. `serve` is such a process."""

import asyncio
import contextlib
import json
import logging
import os
import pickle
import signal
import struct
import sys
from collections.abc import Sequence
from pathlib import Path

from reward_server.common.errors import quoted
from reward_server.core.faults import CheckFault, Kind
from reward_server.core.fields import FieldError
from reward_server.core.questions import Check, Verdict
from reward_server.core.types import Unusable

_LOADING_SECONDS = 120.0
_MOST_WORKERS = 16
_LENGTH = struct.Struct("!Q")


class Workers:
    """A process per core at most, started when first needed.

    They are plain subprocesses: `multiprocessing` would run the caller's script again in each.
    """

    def __init__(self) -> None:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        self._slots = asyncio.Semaphore(min(_MOST_WORKERS, max(2, cores)))
        self._idle: list[tuple[object, asyncio.subprocess.Process]] = []
        self._all: set[asyncio.subprocess.Process] = set()

    async def run(self, check: Check, folders: Sequence[Path]) -> Verdict | Unusable | CheckFault:
        """`folders` are searched for the owner's modules. A process serves one such list, so a reload gets new ones."""
        async with self._slots:
            while self._idle and (self._idle[-1][0] is not folders or self._idle[-1][1].returncode is not None):
                await self._stop(self._idle.pop()[1])
            process, is_reusable = None, False
            try:
                process = self._idle.pop()[1] if self._idle else await self._start(folders)
                outcome = await _exchange(process, check)
                is_reusable = True
                return outcome
            except TimeoutError:
                return CheckFault(Kind.TIMEOUT, f"{check.seconds:g} s", caused_by_input=True)
            except (OSError, ValueError):
                return CheckFault(Kind.ERROR, "its process ended", caused_by_input=True)
            finally:
                if process and is_reusable:
                    self._idle.append((folders, process))
                elif process:
                    await self._stop(process)

    async def close(self) -> None:
        """Ends every process."""
        for process in list(self._all):
            await self._stop(process)

    async def _start(self, folders: Sequence[Path]) -> asyncio.subprocess.Process:
        paths = os.pathsep.join(map(str, [*filter(None, sys.path), *folders]))
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-c", f"import {__name__} as worker; worker.serve()"),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": paths},
            # Its own session spares it the terminal's Ctrl-C, so that a draining server can still use it.
            start_new_session=True,
        )
        self._all.add(process)
        return process

    async def _stop(self, process: asyncio.subprocess.Process) -> None:
        self._all.discard(process)
        if process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        await process.wait()


async def _exchange(process: asyncio.subprocess.Process, check: Check) -> Verdict | Unusable | CheckFault:
    assert process.stdin and process.stdout
    sent = pickle.dumps(check)
    process.stdin.write(_LENGTH.pack(len(sent)) + sent)
    # The time limit starts once the check's libraries are loaded.
    async with asyncio.timeout(_LOADING_SECONDS):
        await process.stdout.readline()
    async with asyncio.timeout(check.seconds):
        reply = json.loads(await process.stdout.readline())
    if "verdict" in reply:
        return Verdict.from_json(reply["verdict"])
    return (
        Unusable(*reply["unusable"])
        if "unusable" in reply
        else CheckFault(Kind.ERROR, reply["error"], caused_by_input=True)
    )


def serve() -> None:
    """Runs the checks that come on standard input, until that ends."""
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "w", buffering=1)
    # What a check prints or reads must not be taken for a reply or a request.
    os.dup2(2, 1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    logging.getLogger("math_verify").setLevel(logging.ERROR)
    while header := requests.read(_LENGTH.size):
        check: Check = pickle.loads(requests.read(*_LENGTH.unpack(header)))
        reply: dict[str, object]
        try:
            try:
                check.load()
            finally:
                replies.write("\n")
            # This ends a check that runs on after its server was killed.
            signal.alarm(int(check.seconds or 0) + 5)
            reply = {"verdict": check.verdict().to_json()}
        except FieldError as error:
            reply = {"unusable": [error.reason, str(error)]}
        except Exception as error:
            reply = {"error": f"The check raised {type(error).__name__}: {quoted(error, 200)}."}
        signal.alarm(0)
        replies.write(json.dumps(reply) + "\n")
