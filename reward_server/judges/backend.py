"""A backend is the part of a judge that is particular to its API. All else wraps it, and is the same for every one.

    cache → single flight → priming → retry → hedging → budget → concurrency limit → watchdog → Backend.send

To add one, subclass `Backend`, and give it a place in `backends.backend_for`.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from reward_server.common.errors import quoted
from reward_server.common.logs import SparingLog
from reward_server.common.tasks import Changes
from reward_server.common.urls import origin, scrub
from reward_server.core.faults import Fault, FaultKind
from reward_server.core.questions import JudgeRequest, RequestContext, Verdict
from reward_server.judges.budgets import Budgets
from reward_server.judges.ledger import Tokens, Usage, tokens_in
from reward_server.judges.options import JudgeOptions
from reward_server.state.breaker import CircuitBreaker
from reward_server.telemetry.alerts import Alerts
from reward_server.telemetry.metrics import Metrics

# How a question ends.
JudgeResult = Verdict | Fault


@dataclass(eq=False)
class Services:
    """What the judges and the checks of a process share. `changes` hears when an outage starts or ends.

    Only a process that is `serving` polls balances, and tells its replicas of outages.
    """

    metrics: Metrics
    alerts: Alerts
    changes: Changes
    budgets: Budgets
    breaker: CircuitBreaker | None
    serving: bool
    # Among replicas: takes a key, a cache entry and its lifetime, and gives the entry that was first.
    first_entry: Callable[[str, str, float], Awaitable[bytes | None]] | None = None


@dataclass(slots=True)
class Call:
    """One question over all its attempts.

    Each of its `shortenings` leaves out more background. `reserved` is what a budget holds for the attempt that is
    being made. `state` is the backend's own, for what it has learnt from earlier attempts. With priming, `prefix` is
    the start of its message that other calls share.
    """

    question: JudgeRequest
    context: RequestContext
    shortenings: int = 0
    reserved: Tokens | None = None
    state: Any = None
    prefix: str = ""


class Response(NamedTuple):
    """What a judge answered: a verdict, or the fault UNUSABLE. It was billed for `tokens`."""

    result: JudgeResult
    tokens: Tokens = Tokens()


class Backend(ABC):
    """Speaks to one address with one key. It books what it is billed for with `usage`."""

    # While its probe waits for room in the budget, its silence says nothing about the judge.
    probe_held_until = -math.inf

    def __init__(self, options: JudgeOptions, address: str, key: str, usage: Usage, services: Services) -> None:
        self.options, self.address, self.key, self.usage, self.budgets = options, address, key, usage, services.budgets
        self.metrics, self._log = services.metrics.of_judge(options.name), SparingLog(__name__)

    @abstractmethod
    async def send(self, call: Call) -> Response:
        """Makes one attempt, with no retry or time limit of its own. Raises Fault if the judge does not answer."""

    @abstractmethod
    async def probe(self) -> None:
        """Asks something that is known to be good, to tell a judge's fault from a rollout's. Raises Fault."""

    def most_tokens(self, call: Call) -> Tokens:
        """The most that the next attempt could be billed for. Only a budget asks. Odd text costs a token a byte."""
        return Tokens(tokens_in([call.question.message(call.shortenings)], bytes_per_token=1))

    def report(self, fault: Fault) -> None:
        """Counts and logs a failed call. The log alone gets the provider's words, less anything like a key."""
        self.metrics.calls(fault.kind).inc()
        if fault.kind is not FaultKind.ADAPTED:
            words = scrub(fault.provider_text, self.key, urlsplit(self.address).query)
            said = f": {quoted(words, 300)}" if words else ""
            self._log.warning(fault.kind, f"{fault} {origin(self.address)}{said}")

    async def close(self) -> None:  # noqa: B027
        """Closes its connections."""
