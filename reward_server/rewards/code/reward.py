"""The check `code`: the program in an answer is run against the row's tests, in a sandbox."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from reward_server.core.faults import CheckFault, FaultKind
from reward_server.core.fields import FieldError
from reward_server.core.kind import Answer, Assessment, PreparedRollout
from reward_server.core.profile import Api, Range
from reward_server.core.programs import LACKS, MAX_TOTAL_SECONDS, Allowance, Overrun, ProgramRequest
from reward_server.core.questions import Verdict
from reward_server.core.rows import Row
from reward_server.core.types import COLUMNS, TOO_LONG, Rollout
from reward_server.rewards.checks.base import CheckProfile, CheckReward, Mebibytes, kept
from reward_server.rewards.code.fences import program_in
from reward_server.rewards.code.sources import PACKAGES
from reward_server.rewards.code.suites import MAX_TESTS, read_suite

NO_PROGRAM = "no_program"
MAX_PROGRAM_CHARS = 100_000
# Under this start, rows with no prompt are told apart by their tests. No installed reward's name has a colon.
_TESTS = f"{COLUMNS}check:code"
_FAULTS = {
    Overrun.TIME: (FaultKind.TIMEOUT, "for one test, or its total_time_limit for all"),
    Overrun.MEMORY: (FaultKind.MEMORY, ""),
    Overrun.PROCESSES: (FaultKind.ERROR, "the program started too many processes or threads"),
    Overrun.OUTPUT: (FaultKind.ERROR, "the program wrote too much"),
}
_Seconds = Annotated[float, Field(gt=0, le=MAX_TOTAL_SECONDS)]


class CodeProfile(CheckProfile):
    """The keys of a profile that runs code. `time_limit` is for each test."""

    check: Literal["code"]
    partial_credit: bool = False
    time_limit: _Seconds = 10.0
    total_time_limit: _Seconds = 60.0
    memory_limit: Mebibytes = 1024
    packages: tuple[str, ...] = ()

    @model_validator(mode="after")
    def _keys_agree(self) -> Self:
        if self.time_limit > self.total_time_limit:
            raise ValueError("`time_limit` is above `total_time_limit`, which is for all tests together; raise that")
        if self.partial_credit and self.binary_scoring:
            raise ValueError("`partial_credit` and `binary_scoring` contradict each other; remove one")
        if other := min(set(self.packages) - set(PACKAGES), default=""):
            why = "as other packages' objects cannot pass between the tests and the program"
            raise ValueError(f"`packages` may name only {', '.join(PACKAGES)}, {why}; remove {other}")
        return self

    @property
    def api(self) -> Api:
        return Api.SANDBOX

    def score_range(self, rollout: Rollout | None = None) -> Range:
        return Range(lowest_above_zero=1 / MAX_TESTS if self.partial_credit else 1.0)

    @property
    def needs_packages(self) -> bool:
        return bool(self.packages)


CodeCase = PreparedRollout[CodeProfile, Answer]


class Code(CheckReward[CodeProfile]):
    """A program that is stopped at a limit has failed by its own fault, whatever it had passed."""

    def read(self, row: Row, profile: CodeProfile) -> dict[str, Any]:
        return {"extras": {_TESTS: read_suite(row, profile.packages)}}

    def parse(self, rollout: Rollout, profile: CodeProfile) -> Answer:
        if (answer := super().parse(rollout, profile)).gate:
            return answer
        if not (program := _program(answer, rollout)).strip():
            return replace(answer, format=NO_PROGRAM, gate="The answer has no fenced block with a program.")
        if len(program) > MAX_PROGRAM_CHARS:
            return replace(answer, format=TOO_LONG, gate=f"The program has over {MAX_PROGRAM_CHARS:,} characters.")
        return answer

    def question(self, case: CodeCase) -> ProgramRequest:
        profile = case.profile
        allowance = Allowance(profile.time_limit, profile.total_time_limit, profile.memory_limit)
        program = _program(case.answer, case.rollout)
        return ProgramRequest(program, suite_of(case.rollout), allowance, profile.partial_credit)

    def score(self, case: CodeCase, verdicts: Sequence[Verdict]) -> Assessment:
        if overrun := Overrun.of(verdicts[0]):
            raise CheckFault(*_FAULTS[overrun])
        if (reason := verdicts[0].reasons[0]).startswith(LACKS):
            raise FieldError(f"{reason}. Test without it, or set REWARD_SANDBOX_URL to a server that has it.")
        return super().score(case, verdicts)


def _program(answer: Answer, rollout: Rollout) -> str:
    return program_in(answer.text, kept(rollout, _TESTS).get("names", ()))


def suite_of(rollout: Rollout) -> str:
    """Its `Suite` as text. Raises FieldError."""
    return str(kept(rollout, _TESTS)["suite"])
