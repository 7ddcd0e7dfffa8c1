"""Every way in which the judge can fail to give a verdict."""

from enum import StrEnum

from reward_server.telemetry.alerts import Alert


class Kind(StrEnum):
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


OUTAGES = {Kind.OUT_OF_FUNDS: Alert.OUT_OF_FUNDS, Kind.REJECTED: Alert.REJECTED}
# A minute of these, with no success, is an outage too.
UNAVAILABLE = frozenset({Kind.THROTTLED, Kind.UNREACHABLE, Kind.TIMEOUT, Kind.SERVER_ERROR})
_DETAILS = {
    Kind.OUT_OF_FUNDS: "The judge's account is out of funds",
    Kind.REJECTED: "The judge rejects the key, the model or the URL",
    Kind.THROTTLED: "The judge is throttling calls",
    Kind.UNREACHABLE: "The connection to the judge failed",
    Kind.TIMEOUT: "The judge did not answer within JUDGE_REQUEST_TIMEOUT",
    Kind.SERVER_ERROR: "The judge had an error of its own",
    Kind.INCOMPLETE: "The judge's reply was empty or aborted",
    Kind.OVERFLOW: "The question does not fit the judge's context, even without the paper",
    Kind.REFUSED: "The judge refused this content",
    Kind.BAD_REQUEST: "The judge refused the call",
    Kind.ADAPTED: "The judge refused a parameter",
    Kind.UNUSABLE: "The judge's verdict was unusable",
    Kind.DROPPED: "The call was dropped in an outage",
    Kind.DEADLINE: "There was no verdict by the request's deadline",
}


class JudgeFault(Exception):
    """Its message is safe for replies and alerts. `provider_text` may hold key ids, and is not."""

    def __init__(self, kind: Kind, note: str = "", provider_text: str = "", retry_after: float | None = None) -> None:
        super().__init__(f"{_DETAILS[kind]} ({note})." if note else f"{_DETAILS[kind]}.")
        self.kind, self.note, self.provider_text, self.retry_after = kind, note, provider_text, retry_after

    @property
    def reason(self) -> str:
        return f"judge_{self.kind}"
