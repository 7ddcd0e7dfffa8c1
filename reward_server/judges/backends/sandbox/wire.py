"""What both sandboxes send to the harness, and how they read its report."""

import functools
import json
import secrets
from pathlib import Path

from reward_server.core.faults import Fault, FaultKind
from reward_server.core.programs import LACKS, Allowance, Overrun, ProgramRequest, Suite
from reward_server.core.questions import Verdict

# Each comes after those that it imports.
_MODULES = ("remote", "forms", "values", "link", "compare", "empty", "confine", "meter", "program", "tester", "warden")
_LOADER = """\
import sys, types
package = sys.modules["harness"] = types.ModuleType("harness")
for name, source in {sources!r}:
    module = sys.modules["harness." + name] = types.ModuleType("harness." + name)
    module.__package__ = "harness"
    setattr(package, name, module)
    exec(compile(source, name, "exec"), vars(module))
package.warden.main({strict})
"""
_PROBE_SUITE = Suite("source", ["assert half('4') == 2"], names=("half",))
# It imports a module that the harness has not loaded, to show that the standard library can be read.
PROBE = ProgramRequest(
    "import csv\ndef half(text): return int(text) / 2", _PROBE_SUITE.to_text(), Allowance(10.0, 10.0, 256)
)
PROBE_SECONDS = 30.0


def longest(total_seconds: float) -> float:
    """A time by the clock within which the harness has given a job up. `meter.py` has its own."""
    return 10 * total_seconds + 30


@functools.cache
def harness(strict: bool) -> str:
    """The folder `harness` as one script."""
    folder = Path(__file__).with_name("harness")
    return _LOADER.format(sources=[(name, (folder / f"{name}.py").read_text()) for name in _MODULES], strict=strict)


class SandboxAttempt:
    """One attempt at a question. A report counts only with its token, which the program never sees."""

    def __init__(self, question: ProgramRequest) -> None:
        self._question, self._token = question, secrets.token_hex(16)

    def job(self) -> str:
        return f"{self._token}\n{self._question.message()}"

    def verdict(self, output: str, errors: str = "") -> Verdict:
        """Raises Fault unless the harness came to a verdict: its own trouble is no failed test."""
        written, _, stopped = output.removesuffix("\n").rpartition("\t")
        try:
            report = json.loads(written)
            report = report if report["token"] == self._token else {}
        except (ValueError, TypeError, KeyError, RecursionError):
            report = {}
        if (stopped := stopped or report.get("stopped", "")) in list(Overrun):
            return Verdict((0.0,), (stopped,))
        if stopped or not report:
            raise Fault(FaultKind.SERVER_ERROR, "the sandbox gave no report", f"{stopped} {errors[-300:]}".strip())
        return Verdict((0.0,), (LACKS + report["lacks"],)) if "lacks" in report else self._question.read(report)


def require_passed(verdict: Verdict) -> None:
    """Raises Fault unless this is the verdict that the probe deserves."""
    if verdict.grades != (1.0,):
        raise Fault(FaultKind.SERVER_ERROR, "the sandbox failed a right program", verdict.reasons[0])
