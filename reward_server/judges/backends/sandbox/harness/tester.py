"""The tests' process, which alone knows what is expected, and alone writes the report."""

import builtins
import contextlib
import functools
import importlib.util
import json
import os
import random
import re
import socket
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from .compare import same_output, same_result
from .confine import limit_resources
from .empty import guard_array, guard_comparisons
from .link import CALLBACKS, MAX_OUTPUT_BYTES, Broken, Link
from .remote import Remote, take_for_class

_LEAST_MEMORY = 1024
_TROUBLES = {
    "exited": "the program ended before it had answered",
    "garbled": "the program's reply was unreadable",
    "undefined": "the program does not define a name that the test uses",
    "catches": "an exception of the program's would catch a failed test",
}


class Failed(Exception):
    """A test has failed for the reason given."""


class Stopped(BaseException):
    """The run ends here, with this report."""


class _Names(dict[str, Any]):
    """The tests' built-ins. Only the `wanted` names come from the program, so it cannot replace a helper."""

    def __init__(self, wanted: list[str], fetch: Callable[[str], Any]) -> None:
        super().__init__(vars(builtins))
        self._wanted, self._fetch = wanted, fetch
        for name in wanted:
            self.pop(name, None)

    def __missing__(self, name: str) -> Any:
        if name not in self._wanted:
            raise KeyError(name)
        if isinstance(value := self._fetch(name), Remote):
            self[name] = value
            # The name is the tests' word on that, and the program has no say.
            if name[0].isupper():
                take_for_class(value)
        return value


class Tester:
    """Runs one job. `warden` is the socket on which it asks for a new process for the program."""

    def __init__(self, warden: socket.socket, order: dict[str, Any], suite: dict[str, Any]) -> None:
        self._warden, self._order, self._suite = warden, order, suite
        self._module = ModuleType("__main__")
        self._link: Link
        self._fds: list[int] = []
        self._is_used = suite["style"] != "source"

    def report(self) -> dict[str, Any]:
        style, tests = self._suite["style"], self._suite["tests"]
        runs: dict[str, Callable[[Any], None]] = {"source": self._source, "stdin": self._stdin, "call": self._call}
        if style != "stdin" and (why := self._why_not(self._load)):
            return {"share": 0, "reason": f"No test could run: {why}."}
        passed, first = 0, ""
        for number, test in enumerate(tests, 1):
            self._warden.send(b"test")
            why = self._why_not(runs[style], test)
            passed += not why
            first = first or (why and f"Test {number} of {len(tests)} failed: {why}.")
            if why and not self._order["counts_each"]:
                return {"share": 0, "reason": first}
        if passed and not self._is_used:
            return {"share": 0, "reason": "The tests never use the program."}
        return {"share": passed / len(tests), "reason": f"It passes {passed} of {len(tests)}. {first}".strip()}

    def _why_not(self, run: Callable[..., None], *test: Any) -> str:
        """Why a test fails, or nothing."""
        why = ""
        try:
            run(*test)
        except Stopped:
            raise
        except Failed as failure:
            why = str(failure)
        except SystemExit as ending:
            why = "the tests exited with an error" if ending.code else ""
        except BaseException as error:
            why = type(error).__name__[:60]
            # The program's own exceptions arrive without a `name`.
            if isinstance(error, ModuleNotFoundError) and error.name:
                raise Stopped({"lacks": error.name[:60]}) from None
        trouble, self._link.trouble = self._link.trouble, ""
        if self._link.has_ended:
            self._warden.send(b"ended")
        if os.fstat(self._fds[2]).st_size >= MAX_OUTPUT_BYTES:
            trouble = "output"
        if trouble in ("memory", "output"):
            raise Stopped({"stopped": trouble})
        return _TROUBLES.get(trouble, why)

    def _start(self, stdin: str = "") -> None:
        """Gives a new process the program and its input."""
        try:
            while self._fds:
                os.close(self._fds.pop())
            ours, theirs = socket.socketpair()
            self._fds = [ours.detach(), _file(stdin), _file("")]
            with theirs:
                socket.send_fds(self._warden, [b"start"], [theirs.fileno(), *self._fds[1:]])
            self._link = Link(self._fds[0], CALLBACKS)
            self._link.receive()
            self._link.codec.class_of = vars(self._module).get
            self._link.codec.guard_array = guard_array
            self._link.codec.records = self._suite["records"]
            self._link.send(self._order["program"], *map(self._suite.get, ("style", "preamble", "names", "records")))
        except (OSError, Broken) as error:
            # The disk is new for each job, so only the program can have filled it.
            why = f"the program's process did not start: {error!r}" if os.statvfs(".").f_bavail else "output"
            raise Stopped({"stopped": why}) from None

    def _load(self) -> None:
        # Or a right program, which imports it too, would fail where a wrong one makes the row invalid.
        for name in re.findall(r"^__import__\('(\w+)'\)$", self._suite["setup"], re.MULTILINE):
            if not importlib.util.find_spec(name):
                raise Stopped({"lacks": name})
        self._start()
        self._expect("loaded")
        sys.modules["__main__"], names = self._module, vars(self._module)
        names["__builtins__"] = _Names(self._suite["names"], self._require)
        if self._suite["style"] == "source":
            guard_comparisons("\n".join([self._suite["preamble"], self._suite["setup"], *self._suite["tests"]]))
        random.seed(0)
        self._source(self._suite["preamble"])
        for name in self._suite["names"]:
            names.pop(name, None)
        self._source(self._suite["setup"])

    def _expect(self, word: str) -> None:
        match self._link.receive():
            case ["raised", ["error", [str(name), *_]], _]:
                self._link.trouble = "memory" if name == "MemoryError" else ""
                raise Failed(f"the program raised {name[:60]}")
            case reply if reply != [word]:
                raise Failed(_TROUBLES["exited"])

    def _fetch(self, name: str) -> Any:
        self._is_used = True
        return self._link.ask("getattr", 0, (name,), {})

    def _require(self, name: str) -> Any:
        try:
            return self._fetch(name)
        except Exception:
            # A test that expects an exception may catch this one.
            self._link.trouble = self._link.trouble or "undefined"
            raise

    def _source(self, test: str) -> None:
        exec(compile(test, "<tests>", "exec", dont_inherit=True), vars(self._module))

    def _call(self, test: list[Any]) -> None:
        arguments, expected = test
        try:
            function = getattr(self._fetch("Solution")(), self._suite["entry_point"])
        except AttributeError:
            function = self._fetch(self._suite["entry_point"])
        if arguments and isinstance(arguments[0], dict):
            # JSON has turned any numbers among its keys into text.
            with contextlib.suppress(ValueError):
                arguments = [{int(key): value for key, value in arguments[0].items()}, *arguments[1:]]
        result = function(*arguments)
        # APPS and TACO put each result in a list of its own.
        if not (same_result(result, expected) or (self._is_wrapped and same_result(result, expected[0]))):
            raise Failed("the result is wrong")

    @functools.cached_property
    def _is_wrapped(self) -> bool:
        return all(isinstance(result, list) and len(result) == 1 for _, result in self._suite["tests"])

    def _stdin(self, test: list[str]) -> None:
        self._start(test[0])
        with contextlib.suppress(Broken):
            self._expect("")
        if self._link.has_ended:
            self._link.trouble = ""
        if not same_output(os.pread(self._fds[2], MAX_OUTPUT_BYTES, 0).decode(errors="replace"), test[1]):
            raise Failed("the output is wrong")


def _file(text: str) -> int:
    """A true file, as quick readers ask for its size. It has no name by which to find it."""
    fd = os.open(name := os.urandom(8).hex(), os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
    os.unlink(name)
    with open(fd, "wb", closefd=False) as file:
        file.write(text.encode(errors="replace"))
    os.lseek(fd, 0, os.SEEK_SET)
    return fd


def run(fd: int) -> None:
    """Reads one job from the standard input, and writes its report with no line end, which the warden adds."""
    warden, out = socket.socket(fileno=fd), os.dup(1)
    with open(0, "rb", closefd=False) as jobs:
        if not (token := jobs.readline().strip().decode()):
            return
        order, suite = json.loads(jobs.readline()), json.loads(jobs.readline())
    for stream in (0, 1, 2):
        os.dup2(os.open(os.devnull, os.O_RDWR), stream)
    warden.send(json.dumps([order["seconds"], order["total_seconds"], order["memory"]]).encode())
    limit_resources(max(order["memory"], _LEAST_MEMORY))
    try:
        report = Tester(warden, order, suite).report()
    except Stopped as stop:
        report = stop.args[0]
    os.write(out, json.dumps(report | {"token": token}).encode())
