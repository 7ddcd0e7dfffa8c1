"""The sandbox on this machine. A box serves job after job, as starting one takes longer than most jobs."""

import asyncio
import contextlib
import errno
import importlib.util
import os
import shutil
import sys
import sysconfig
from asyncio.subprocess import PIPE, Process
from pathlib import Path
from typing import cast

from reward_server.core.faults import Fault, FaultKind
from reward_server.core.programs import ProgramRequest
from reward_server.core.questions import Verdict
from reward_server.judges.backend import Backend, Call, Response, Services
from reward_server.judges.backends.sandbox.wire import PROBE, PROBE_SECONDS, SandboxAttempt, harness, require_passed
from reward_server.judges.ledger import Tokens, Usage
from reward_server.judges.options import JudgeOptions

_LIBRARIES = ("/usr/lib", "/usr/lib64", "/lib", "/lib64", "/etc/ld.so.cache")
_DEVICES = ("/dev/null", "/dev/zero", "/dev/random", "/dev/urandom")
_LINKS = {"fd": "/proc/self/fd", "stdin": "fd/0", "stdout": "fd/1", "stderr": "fd/2", "shm": "/tmp"}
_VARIABLES = {
    "PYTHONHOME": "/python",
    "PYTHONPATH": "/packages",
    "LD_LIBRARY_PATH": "/python/lib",
    # The order of a set must not change a reward.
    "PYTHONHASHSEED": "0",
    "PYTHONUTF8": "1",
    # Each thread would take address space, and the cores differ from machine to machine.
    "OPENBLAS_NUM_THREADS": "1",
    "MALLOC_ARENA_MAX": "1",
    "HOME": "/tmp",
}
# The warden keeps these to set up each job, and its children drop them.
_CAPABILITIES = ("CAP_SYS_ADMIN", "CAP_SETUID", "CAP_SETGID", "CAP_KILL")


def _command(bwrap: str) -> list[str]:
    """The box sees the system's libraries, the interpreter with its own, and numpy. Nothing else has a path in it."""
    base, numpy = Path(sys.base_prefix), importlib.util.find_spec("numpy")
    shown = {path: path for path in _LIBRARIES} | {f"/python/{name}": str(base / name) for name in ("lib", "lib64")}
    shown["/python/bin/python"] = os.path.realpath(getattr(sys, "_base_executable", sys.executable))
    for name in ("numpy", "numpy.libs") if numpy and numpy.origin else ():
        shown[f"/packages/{name}"] = str(Path(numpy.origin).parents[1] / name)  # type: ignore[union-attr, arg-type]
    command = [bwrap, "--unshare-ipc", "--unshare-pid", "--unshare-net", "--unshare-uts", "--hostname", "sandbox"]
    # The machine's root needs no user namespace, and in one it could not become another user.
    command += ["--unshare-user", "--uid", "0", "--gid", "0"] if os.geteuid() else []
    command += ["--as-pid-1", "--die-with-parent", "--new-session", "--cap-drop", "ALL"]
    command += [word for name in _CAPABILITIES for word in ("--cap-add", name)]
    for inside, outside in shown.items():
        command += ["--dir", str(Path(inside).parent), "--ro-bind-try", outside, inside]
    if (installed := Path(sysconfig.get_path("stdlib"), "site-packages")).is_dir() and installed.is_relative_to(base):
        hidden = str("/python" / installed.relative_to(base))
        command += ["--tmpfs", hidden, "--remount-ro", hidden]
    command += ["--dir", "/dev", *(word for path in _DEVICES for word in ("--dev-bind", path, path))]
    command += [word for name, target in _LINKS.items() for word in ("--symlink", target, f"/dev/{name}")]
    command += [word for pair in _VARIABLES.items() for word in ("--setenv", *pair)]
    command += ["--proc", "/proc", "--dir", "/tmp", "--remount-ro", "/", "--chdir", "/tmp"]
    return [*command, "/python/bin/python", "-S", "-B", "-c", harness(strict=True)]


class Boxes:
    """As many boxes as jobs have run at once."""

    def __init__(self) -> None:
        self._idle: list[Process] = []
        self._all: set[Process] = set()

    async def run(self, question: ProgramRequest) -> Verdict:
        """Raises Fault. A box that fails, or whose caller leaves, is never used again."""
        box, exchange = await self._take(), SandboxAttempt(question)
        assert box.stdin and box.stdout and box.stderr
        try:
            if not box.stdin.is_closing():
                box.stdin.write(exchange.job().encode())
            line = await box.stdout.readline()
            errors = b"" if line else await box.stderr.read(4000)
            verdict = exchange.verdict(line.decode(errors="replace"), errors.decode(errors="replace"))
        except BaseException:
            await self._end(box)
            raise
        self._idle.append(box)
        return verdict

    async def probe(self) -> None:
        """Raises Fault unless a right program passes."""
        try:
            async with asyncio.timeout(PROBE_SECONDS):
                require_passed(await self.run(PROBE))
        except TimeoutError:
            raise Fault(FaultKind.TIMEOUT) from None

    async def close(self) -> None:
        self._idle.clear()
        await asyncio.gather(*map(self._end, list(self._all)))

    async def _take(self) -> Process:
        while self._idle:
            if (box := self._idle.pop()).returncode is None:
                return box
            await self._end(box)
        if not (bwrap := shutil.which("bwrap")):
            raise Fault(FaultKind.UNREACHABLE, "no sandbox", "bwrap is not installed")
        try:
            box = await asyncio.create_subprocess_exec(
                *_command(bwrap), stdin=PIPE, stdout=PIPE, stderr=PIPE, env={}, start_new_session=True
            )
        except OSError as error:
            kind = FaultKind.NO_FILES if error.errno in (errno.EMFILE, errno.ENFILE) else FaultKind.UNREACHABLE
            raise Fault(kind, "no sandbox", str(error)) from None
        self._all.add(box)
        return box

    async def _end(self, box: Process) -> None:
        assert box.stdin
        box.stdin.close()
        with contextlib.suppress(ProcessLookupError):
            box.kill()
        # Its pipes close only once the processes inside have ended too.
        await box.communicate()
        self._all.discard(box)


class BubblewrapBackend(Backend):
    """Runs each program in a box of this machine."""

    def __init__(self, options: JudgeOptions, address: str, key: str, usage: Usage, services: Services) -> None:
        super().__init__(options, address, key, usage, services)
        self._boxes = Boxes()

    async def send(self, call: Call) -> Response:
        return Response(await self._boxes.run(cast(ProgramRequest, call.question)))

    async def probe(self) -> None:
        try:
            await self._boxes.probe()
        except Fault as fault:
            self.report(fault)
            raise

    def most_tokens(self, call: Call) -> Tokens:
        return Tokens()

    async def close(self) -> None:
        await self._boxes.close()
