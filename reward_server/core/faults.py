"""Every way in which a judge, a check or a group can fail to give a verdict."""

from collections.abc import Mapping
from enum import StrEnum
from typing import ClassVar, NamedTuple, Self


class FaultKind(StrEnum):
    """What went wrong with a call. Whose fault that is, is for the watchdog to find out."""

    OUT_OF_FUNDS = "out_of_funds"
    REJECTED = "rejected"
    THROTTLED = "throttled"
    UNREACHABLE = "unreachable"
    TIMEOUT = "timeout"
    SERVER_ERROR = "server_error"
    INCOMPLETE = "incomplete"
    OVERFLOW = "overflow"
    REFUSED = "refused"
    BAD_REQUEST = "bad_request"
    ADAPTED = "adapted"
    UNUSABLE = "unusable"
    DROPPED = "dropped"
    DEADLINE = "deadline"
    NO_FILES = "no_files"
    OVER_BUDGET = "over_budget"
    ERROR = "error"
    MEMORY = "memory"


# The judge has heard the call, and says no.
REFUSALS = frozenset({FaultKind.REJECTED, FaultKind.BAD_REQUEST, FaultKind.REFUSED, FaultKind.OVERFLOW})

_DETAILS = {
    FaultKind.OUT_OF_FUNDS: "The judge's account is out of funds",
    FaultKind.REJECTED: "The judge rejects the key, the model or the URL",
    FaultKind.THROTTLED: "The judge is throttling calls",
    FaultKind.UNREACHABLE: "The connection to the judge failed",
    FaultKind.TIMEOUT: "The judge did not answer within JUDGE_REQUEST_TIMEOUT",
    FaultKind.SERVER_ERROR: "The judge had an error of its own",
    FaultKind.INCOMPLETE: "The judge's reply was empty or aborted",
    FaultKind.OVERFLOW: "The question does not fit the judge's context",
    FaultKind.REFUSED: "The judge refused this content",
    FaultKind.BAD_REQUEST: "The judge refused the call",
    FaultKind.ADAPTED: "The judge refused a parameter",
    FaultKind.UNUSABLE: "The judge's verdict was unusable",
    FaultKind.DROPPED: "The call was dropped in an outage",
    FaultKind.DEADLINE: "There was no verdict by the request's deadline",
    FaultKind.OVER_BUDGET: "The call could cost more than is left of the budget",
    FaultKind.NO_FILES: "The server has run out of file descriptors; raise `ulimit -n`, or lower JUDGE_MAX_CONCURRENT",
}


class Failure(NamedTuple):
    """Why a rollout has no verdict, as its result says it. `reply` is what the judge said in place of one."""

    reason: str
    detail: str
    caused_by_input: bool
    reply: str = ""


class Fault(Exception):
    """A judge's fault. Its message is safe for replies and alerts. `provider_text` may hold key ids, and is not.

    `caused_by_input` says that the rollout's own text may be to blame: it failed while others were answered.
    A backend sets `is_mended` where it has changed its next attempt so as to avoid this fault.
    """

    source: ClassVar[str] = "judge"
    details: ClassVar[Mapping[FaultKind, str]] = _DETAILS
    is_mended = False

    def __init__(
        self,
        kind: FaultKind,
        note: str = "",
        provider_text: str = "",
        retry_after: float | None = None,
        caused_by_input: bool = False,
        reply: str = "",
    ) -> None:
        super().__init__(f"{self.details[kind]} ({note})." if note else f"{self.details[kind]}.")
        self.kind, self.note, self.provider_text = kind, note, provider_text
        self.retry_after, self.caused_by_input, self.reply = retry_after, caused_by_input, reply

    @property
    def failure(self) -> Failure:
        return Failure(f"{self.source}_{self.kind}", str(self), self.caused_by_input, self.reply)

    def final(self, caused_by_input: bool) -> Self:
        """A copy to keep: the traceback would keep the request's body alive."""
        return type(self)(self.kind, self.note, caused_by_input=caused_by_input, reply=self.reply)


class CheckFault(Fault):
    source = "check"
    details: ClassVar = {
        FaultKind.TIMEOUT: "The check did not end within its time_limit",
        FaultKind.MEMORY: "The check needed more than its memory_limit",
        FaultKind.ERROR: "The check failed",
        FaultKind.DROPPED: "The check was dropped in an outage",
        FaultKind.DEADLINE: "The check had not ended by the request's deadline",
    }
