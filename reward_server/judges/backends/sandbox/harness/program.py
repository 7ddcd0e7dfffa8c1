"""The policy's process. Nothing here is trusted, as the program can change all of it."""

import builtins
import contextlib
import importlib
import random
import sys
from functools import partial
from types import ModuleType
from typing import Any

from .link import EVERYTHING, Broken, Link

# The graders of APPS, TACO and LiveCodeBench import all of these for a program, which may therefore rely on it.
_USUAL = "string re datetime collections heapq bisect copy math random statistics itertools functools operator io sys"
_MODULES = {name: importlib.import_module(name) for name in (*_USUAL.split(), "json", "builtins", "typing")}
_PRELUDE = {
    name: getattr(module, name)
    for module in _MODULES.values()
    for name in getattr(module, "__all__", None) or [name for name in dir(module) if name[0] != "_"]
}
_PRELUDE |= vars(builtins) | _MODULES


def run(fd: int) -> None:
    """Runs a script to its end, or loads a module and serves the tests' calls."""
    link = Link(fd, EVERYTHING)
    link.send("ready")
    program, style, preamble, names, link.codec.records = link.receive()
    module = ModuleType("__main__" if style == "stdin" else "solution")
    sys.modules[module.__name__] = module
    _reopen_streams()
    if style != "source":
        # As built-ins, so that the tests cannot take `gcd` or `add` for the program's own.
        _PRELUDE.update(stdin=sys.stdin, stdout=sys.stdout, exit=sys.exit, quit=sys.exit)
        vars(module)["__builtins__"] = _PRELUDE
    link.codec.lent[0], link.codec.under_test = module, names
    link.codec.class_of = partial(_record_class, module)
    random.seed(0)
    try:
        _load(program, preamble, names, vars(module))
    except BaseException as error:
        if not (style == "stdin" and isinstance(error, SystemExit) and not error.code):
            link.send_error(error)
            return
    if style == "stdin":
        # Only a true exit waits for threads, runs `atexit` and flushes every file.
        raise SystemExit
    link.send("loaded")
    with contextlib.suppress(Broken):
        link.serve()


def _reopen_streams() -> None:
    for fd, name in enumerate(("stdin", "stdout", "stderr")):
        stream = open(fd, "w" if fd else "r", encoding="utf-8", closefd=False)  # noqa: SIM115
        vars(sys).update({name: stream, f"__{name}__": stream})


def _load(program: str, preamble: str, names: list[str], scope: dict[str, Any]) -> None:
    """An indented program is the body of the function with which the preamble ends."""
    if preamble and program.lstrip("\n")[:1].isspace():
        program = f"{preamble}\n{program}"
    else:
        exec(compile(preamble, "<prompt>", "exec", dont_inherit=True), scope)
        # A prompt may show a function that works, and ask for a better one.
        for name in names:
            scope.pop(name, None)
    exec(compile(program, "<program>", "exec", dont_inherit=True), scope)


def _record_class(module: ModuleType, name: str) -> Any:
    """The tests' class is the program's of the same name, or else an empty one."""
    if not isinstance(vars(module).get(name), type):
        vars(module)[name] = type(name, (), {})
    return vars(module)[name]
