"""Whether a judge works, as a state machine. A probe, which is known to be a good question, settles every doubt.

    HEALTHY ── a probe fails ──▶ FAILING ── no success for `patience` ──▶ OUTAGE ── a probe passes ──▶ RECOVERING
       ▲                            │                                       ▲                              │
       ├──── a new call succeeds ───┘      an empty account, or a refused probe, in any state              │
       └──────────────────────────────────────── a new call succeeds ──────────────────────────────────────┘

Every move starts an epoch. What a call from an earlier epoch reports is out of date, and moves nothing.
"""

import asyncio
import itertools
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import NamedTuple

from reward_server.common.tasks import Blame, wait_for
from reward_server.core.faults import REFUSALS, Fault, FaultKind
from reward_server.core.questions import Verdict
from reward_server.core.types import Origin
from reward_server.judges.backend import Call, JudgeResult
from reward_server.telemetry.alerts import Alert

_FIRST_GAP_SECONDS = 0.25
_LONGEST_GAP_SECONDS = 5.0
# These say nothing about whether the judge works.
_NOT_SENT = (FaultKind.NO_FILES, FaultKind.DROPPED)
_INCONCLUSIVE = (FaultKind.THROTTLED, *_NOT_SENT)
_REMEMBERED, _RECENT = 2048, 100
_ANSWERED_SHARE = 0.9
_DOUBT_AFTER, _KEPT, _TRIES = 8, 3, 3
# A call hangs once it has taken this many times the median, and longer than nineteen in twenty.
_MEDIANS, _SHORTEST_HANG_SECONDS = 3, 0.25


class State(StrEnum):
    """RECOVERING takes calls, and keeps the alert firing so that it cannot flap."""

    HEALTHY = "healthy"
    FAILING = "failing"
    OUTAGE = "outage"
    RECOVERING = "recovering"


class Ticket(NamedTuple):
    """When a call began."""

    epoch: int
    number: int


class Watchdog:
    """Watches one address with one key. `probe` raises Fault, and `moved` hears of every change of state.

    `first_patience` holds in place of `patience` until the judge has answered once.
    """

    def __init__(
        self,
        probe: Callable[[], Awaitable[object]],
        moved: Callable[[], None],
        interval: float,
        patience: float,
        first_patience: float | None = None,
    ) -> None:
        self._probe, self._moved, self._interval = probe, moved, interval
        self._patiences = patience, min(patience, first_patience or patience)
        self._clock = asyncio.get_running_loop().time
        self.state, self.epoch = State.HEALTHY, 0
        self.outage: Alert | None = None
        self.last_fault: Fault | None = None
        self.first_hit: Origin | None = None
        self.last_success: float | None = None
        # The first failure that no success has followed.
        self.failing_since: float | None = None
        self.calls = RecentCalls()
        # The first probe that no answer has followed.
        self._unanswered_since: float | None = None
        self._is_asked = False
        self._begun = self._newest_success = 0
        self._doubts: deque[tuple[int, asyncio.Future[bool]]] = deque()
        self._gap = _FIRST_GAP_SECONDS
        self._probe_at: float | None = None
        self._rescheduled = asyncio.Event()

    @property
    def works(self) -> bool:
        """Whether calls are expected to succeed."""
        return self.state in (State.HEALTHY, State.RECOVERING)

    @property
    def _patience(self) -> float:
        return self._patiences[self.last_success is None]

    def begin(self) -> Ticket:
        """The ticket for a call that is being sent now."""
        self._begun += 1
        return Ticket(self.epoch, self._begun)

    def succeeded(self, ticket: Ticket) -> None:
        self.last_success, self.failing_since, self._unanswered_since = self._clock(), None, None
        if ticket.epoch != self.epoch or self.state is State.OUTAGE:
            return
        self._newest_success = max(self._newest_success, ticket.number)
        self._settle_doubts(ticket.number, works=True)
        if self.state is not State.HEALTHY:
            self._move(State.HEALTHY)

    def failed(self, ticket: Ticket, fault: Fault, origin: Origin | None = None) -> None:
        """A call failed. Only an empty account is taken at its word."""
        if ticket.epoch != self.epoch or fault.kind in (FaultKind.ADAPTED, *_NOT_SENT):
            return
        self.last_fault = fault.final(caused_by_input=False)
        if self.failing_since is None:
            self.failing_since, self.first_hit = self._clock(), origin
            self._schedule(self._patience / 4)
        if fault.kind is FaultKind.OUT_OF_FUNDS:
            self.first_hit = origin or self.first_hit
            self.open(Alert.OUT_OF_FUNDS)

    async def answers_others(self, ticket: Ticket) -> bool:
        """Whether the judge worked from before this failed call until after it. If so, the question is to blame."""
        if ticket.epoch != self.epoch or not self.works:
            return False
        doubt: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self._doubts.append((self._begun + 1, doubt))
        self._schedule(0)
        return await doubt

    def open(self, outage: Alert) -> None:
        """Starts an outage, or changes its cause."""
        if outage is not self.outage:
            self._move(State.OUTAGE, outage)

    def probe_now(self) -> None:
        """Probes at once, on news that an outage may be over."""
        self._schedule(0)

    @property
    def silence(self) -> float:
        """The seconds for which a probe has gone unanswered, with no other answer meanwhile."""
        return 0.0 if self._unanswered_since is None else self._clock() - self._unanswered_since

    def is_deciding(self, since: float) -> bool:
        """Whether the first probe since this time is under way, and a failed or hanging call waits for it."""
        is_first = self._unanswered_since is not None and (self.last_success is None or self.last_success < since)
        return is_first and (bool(self._doubts) or self.calls.has_unexplained_hang())

    def check_on(self, quiet: float) -> None:
        """Probes a judge that has answered nothing for so many seconds, for a request that cannot wait for timeouts."""
        is_quiet = self.last_success is None or self._clock() - self.last_success >= quiet
        if is_quiet and self.works and self._unanswered_since is None:
            self._is_asked = True
            self._schedule(0)

    def give_up(self) -> None:
        """Takes a silent judge for a failing one."""
        self.failed(self.begin(), Fault(FaultKind.TIMEOUT))
        self._move(State.FAILING)

    async def watch(self) -> None:
        """Sends each probe when it is due."""
        while True:
            self._rescheduled.clear()
            if self._probe_at is None or self._probe_at > self._clock():
                await wait_for(self._rescheduled, None if self._probe_at is None else self._probe_at - self._clock())
                continue
            self._probe_at = None
            if self._doubts or self._is_asked or self.failing_since is not None or self.state is not State.HEALTHY:
                await self._try_probe()

    async def _try_probe(self) -> None:
        ticket, sent, self._is_asked = self.begin(), self.calls.begin(), False
        if self._unanswered_since is None:
            self._unanswered_since = sent.sent_at
        try:
            await self._probe()
        except Fault as fault:
            self.calls.end(sent, is_answered=False)
            if fault.kind in _NOT_SENT:
                self._unanswered_since = None
            # A later call that succeeded knows better.
            if ticket.epoch == self.epoch and self._newest_success < ticket.number:
                self._probe_failed(ticket, fault)
            self._gap = min(2 * self._gap, _LONGEST_GAP_SECONDS, self._interval, self._patience / 4)
            self._probe_at, self._is_asked = None, self._unanswered_since is not None
            asked_for = min(fault.retry_after or 0, self._interval)
            self._schedule(self._interval if self.outage else max(self._gap, asked_for))
            return
        self.calls.end(sent, is_answered=True)
        self._gap, self._unanswered_since = _FIRST_GAP_SECONDS, None
        if self.state is State.OUTAGE and ticket.epoch == self.epoch:
            self.failing_since = None
            self._move(State.RECOVERING)
        else:
            self.succeeded(ticket)
        if self._doubts or self.state is not State.HEALTHY:
            self._schedule(0 if self._doubts else self._interval)

    def _probe_failed(self, ticket: Ticket, fault: Fault) -> None:
        self.failed(ticket, fault)
        if fault.kind in REFUSALS:
            self.open(Alert.REJECTED)
        elif self.outage or self.failing_since is None:
            return
        elif self._clock() - self.failing_since >= self._patience and fault.kind not in _NOT_SENT:
            self.open(Alert.UNAVAILABLE)
        elif self.works and fault.kind not in _INCONCLUSIVE:
            self._move(State.FAILING)

    def _move(self, state: State, outage: Alert | None = None) -> None:
        self.state, self.outage = state, outage
        self.epoch += 1
        self._settle_doubts(self._begun + 1, works=False)
        if state in (State.OUTAGE, State.RECOVERING):
            self._probe_at = None
            self._schedule(self._interval)
        self._moved()

    def _settle_doubts(self, number: int, works: bool) -> None:
        while self._doubts and self._doubts[0][0] <= number:
            if not (doubt := self._doubts.popleft()[1]).done():
                doubt.set_result(works)

    def _schedule(self, seconds: float) -> None:
        if self._probe_at is None or self._clock() + seconds < self._probe_at:
            self._probe_at = self._clock() + seconds
            self._rescheduled.set()


class KnownGood:
    """The last questions on which an endpoint gave a verdict, and those on which it has failed to since.

    A gateway may put its own error into a reply with the status 200. A probe passes then, as it needs no verdict.
    """

    def __init__(self) -> None:
        self._good: deque[Call] = deque(maxlen=_KEPT)
        self._unusable: set[str] = set()

    @property
    def is_in_doubt(self) -> bool:
        return bool(self._good) and len(self._unusable) >= _DOUBT_AFTER

    def note(self, call: Call, result: JudgeResult) -> None:
        if isinstance(result, Verdict):
            self._good.append(call)
            self._unusable.clear()
        elif len(self._unusable) < _DOUBT_AFTER:
            self._unusable.add(call.question.digest)

    async def probe(self, ask: Callable[[Call], Awaitable[JudgeResult]]) -> None:
        """In doubt, asks one of the good questions again. Raises Fault if that now gets no verdict either."""
        if not self.is_in_doubt:
            return
        self._good.rotate()
        call = replace(self._good[0], state=None)
        for _ in range(_TRIES):
            try:
                if isinstance(await ask(call), Verdict):
                    return self._unusable.clear()
            except Fault as fault:
                if fault.kind in (FaultKind.DROPPED, FaultKind.OVER_BUDGET):
                    # With no money to ask, the rollouts stay to blame, so that failing never pays.
                    return self._unusable.clear()
                if fault.kind is not FaultKind.ADAPTED:
                    raise
        raise Fault(FaultKind.UNUSABLE, "so is that on a question which it had graded before")


@dataclass(slots=True, eq=False)
class Suspect:
    """What the attempts at one question share. Once it is to blame, its calls say nothing about the others'."""

    is_blamed: bool = False


@dataclass(slots=True, eq=False)
class Sent:
    """One call. A probe has no `question`."""

    question: Suspect | None
    sent_at: float
    ended_at: float | None = None
    is_answered: bool = False


class RecentCalls:
    """The last calls to one address, or of one check."""

    def __init__(self) -> None:
        self._clock = asyncio.get_running_loop().time
        self._calls: deque[Sent] = deque(maxlen=_REMEMBERED)

    def begin(self, question: Suspect | None = None) -> Sent:
        self._calls.append(sent := Sent(question, self._clock()))
        return sent

    def end(self, sent: Sent, is_answered: bool) -> None:
        sent.ended_at, sent.is_answered = self._clock(), is_answered

    def blame(self, sent: Sent) -> Blame:
        """Whose fault it is that a call is still under way, or was until its deadline."""
        answered = [call for call in self._calls if call.is_answered]
        if sent.is_answered or not answered:
            return Blame.NONE
        hang = self._hang_seconds(answered)
        # Only a call that began after this one was overdue shows that the judge had not simply stopped.
        if not sent.sent_at + hang < min(answered[-1].sent_at, sent.sent_at + self._seconds(sent)):
            return Blame.NONE
        others = (call for call in reversed(self._calls) if call.question is not sent.question)
        others = (call for call in others if not (call.question and call.question.is_blamed))
        decided = (call for call in others if call.ended_at is not None or self._seconds(call) > hang)
        recent = [*itertools.islice(decided, _RECENT), *(call for call in decided if call.sent_at >= sent.sent_at)]
        is_rare = sum(call.is_answered for call in recent) >= _ANSWERED_SHARE * len(recent)
        return Blame.INPUT if is_rare else Blame.SUSPECT

    def has_unexplained_hang(self) -> bool:
        """Whether a call hangs, and nothing has shown yet whose fault that is."""
        hang = self._hang_seconds([call for call in self._calls if call.is_answered])
        under_way = (call for call in self._calls if call.question and call.ended_at is None)
        return any(self._seconds(call) > hang and not self.blame(call) for call in under_way)

    def _hang_seconds(self, answered: list[Sent]) -> float:
        usual = sorted(map(self._seconds, [call for call in answered if call.question][-_RECENT:] or answered)) or [0.0]
        return max(_MEDIANS * usual[len(usual) // 2], usual[len(usual) * 19 // 20], _SHORTEST_HANG_SECONDS)

    def _seconds(self, call: Sent) -> float:
        return (self._clock() if call.ended_at is None else call.ended_at) - call.sent_at
