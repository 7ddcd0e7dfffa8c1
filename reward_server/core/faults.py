"""Every way in which a judge can fail to give a verdict."""

from enum import StrEnum


class Kind(StrEnum):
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


# The judge has heard the call, and says no.
REFUSALS = frozenset({Kind.REJECTED, Kind.BAD_REQUEST, Kind.REFUSED, Kind.OVERFLOW})

_DETAILS = {
    Kind.OUT_OF_FUNDS: "The judge's account is out of funds",
    Kind.REJECTED: "The judge rejects the key, the model or the URL",
    Kind.THROTTLED: "The judge is throttling calls",
    Kind.UNREACHABLE: "The connection to the judge failed",
    Kind.TIMEOUT: "The judge did not answer within JUDGE_REQUEST_TIMEOUT",
    Kind.SERVER_ERROR: "The judge had an error of its own",
    Kind.INCOMPLETE: "The judge's reply was empty or aborted",
    Kind.OVERFLOW: "The question does not fit the judge's context",
    Kind.REFUSED: "The judge refused this content",
    Kind.BAD_REQUEST: "The judge refused the call",
    Kind.ADAPTED: "The judge refused a parameter",
    Kind.UNUSABLE: "The judge's verdict was unusable",
    Kind.DROPPED: "The call was dropped in an outage",
    Kind.DEADLINE: "There was no verdict by the request's deadline",
    Kind.NO_FILES: "The server has run out of file descriptors; raise `ulimit -n`, or lower JUDGE_MAX_CONCURRENT",
}


class Fault(Exception):
    """Its message is safe for replies and alerts. `provider_text` may hold key ids, and is not.

    `caused_by_input` says that the question itself is to blame: it failed while the judge answered others.
    """

    def __init__(
        self,
        kind: Kind,
        note: str = "",
        provider_text: str = "",
        retry_after: float | None = None,
        caused_by_input: bool = False,
    ) -> None:
        super().__init__(f"{_DETAILS[kind]} ({note})." if note else f"{_DETAILS[kind]}.")
        self.kind, self.note, self.provider_text = kind, note, provider_text
        self.retry_after, self.caused_by_input = retry_after, caused_by_input

    @property
    def reason(self) -> str:
        """The code that a result carries."""
        return f"judge_{self.kind}"

    def final(self, caused_by_input: bool) -> "Fault":
        """A copy to keep: the traceback would keep the request's body alive."""
        return Fault(self.kind, self.note, caused_by_input=caused_by_input)
