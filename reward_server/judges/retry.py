"""Asking again: after a call has failed, and beside one that takes far longer than its like."""

import asyncio
import contextlib
import copy
import math
import statistics
from collections import Counter, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple, cast

from cachetools import TTLCache
from tenacity import AsyncRetrying, RetryCallState, retry_if_result, wait_none, wait_random_exponential
from tenacity.wait import wait_base

from reward_server.common.tasks import Blame
from reward_server.core.faults import REFUSALS, Fault, FaultKind
from reward_server.core.questions import Poolable, Verdict
from reward_server.judges.backend import Call, JudgeResult, Response
from reward_server.judges.endpoints import Endpoint, EndpointPool, OnWire, Slot
from reward_server.judges.ledger import Tokens
from reward_server.judges.watchdog import RecentCalls, Sent, Suspect, Ticket

ERROR_BACKOFF: wait_base = wait_random_exponential(0.5, max=10)
THROTTLE_BACKOFF: wait_base = wait_random_exponential(0.1, min=0.05, max=10)
_NO_FILES_SECONDS = 3.0
# Fewer attempts where another would only meet the same answer.
_ATTEMPTS = {FaultKind.REFUSED: 2, FaultKind.OVERFLOW: 1, FaultKind.BAD_REQUEST: 2, FaultKind.REJECTED: 2}

_SOONEST_SECONDS, _TICK_SECONDS = 1.0, 0.05
_SAMPLES, _FEWEST_SAMPLES = 1024, 20
# The delay, in medians: late enough that the judge's usual spread is not hedged.
_FEWEST_MEDIANS, _MOST_MEDIANS = 1.5, 3.0
_MOST_HEDGES = 2
# Unused hedges are saved up over at most so many calls, so that the share holds for a step as well as for a run.
_SAVED_CALLS = 512
# If more calls than this are late, the judge is slow, and asking again would only add to its load.
_LATE_SHARE = 0.15


class _Again(NamedTuple):
    backoff: wait_base = wait_none()
    at_least: float = 0.0


class Size(NamedTuple):
    """What a call's time depends on."""

    prompt: str
    items: int


@dataclass(eq=False, slots=True)
class _InFlight:
    """A call on the wire. `hedge` starts another, and says whether it could."""

    size: Size
    hedge: Callable[[], bool]
    sent_at: float
    hedged_at: list[float] = field(default_factory=list)


class Stragglers:
    """One judge's recent call times, and its calls under way. `share` is the most extra calls."""

    def __init__(self, share: float) -> None:
        self._share, self._saved = share, 0.0
        self._loop = asyncio.get_running_loop()
        self._answered: deque[tuple[Size, float, float]] = deque(maxlen=_SAMPLES)
        self._delays: TTLCache[Size, float] = TTLCache(256, 5 * _TICK_SECONDS, self._loop.time)
        self._watched: dict[_InFlight, None] = {}
        self._is_ticking = False

    @contextlib.contextmanager
    def watching(self, size: Size, hedge: Callable[[], bool]) -> Iterator[None]:
        """Around a call. Its time is learnt if it succeeds."""
        call = _InFlight(size, hedge, self._loop.time())
        self._watched[call] = None
        self._saved = min(self._saved + self._share, max(1.0, self._share * _SAVED_CALLS))
        if self._share and not self._is_ticking:
            self._is_ticking = True
            self._loop.call_later(_SOONEST_SECONDS, self._tick)
        try:
            yield
        finally:
            del self._watched[call]
        self._answered.append((size, call.sent_at, self._loop.time()))

    def _delay(self, size: Size) -> float:
        if (delay := self._delays.get(size)) is None:
            times = [end - start for own, start, end in self._answered if own == size]
            if len(times) < _FEWEST_SAMPLES:
                times = [(end - start) * max(1, size.items / max(1, own.items)) for own, start, end in self._answered]
            _, median, upper = statistics.quantiles(times)
            # For log-normal times this is the 99.6th percentile, from quartiles that the tail cannot move.
            medians = min(max((upper / median) ** 4 if median > 0 else math.inf, _FEWEST_MEDIANS), _MOST_MEDIANS)
            delay = self._delays[size] = max(_SOONEST_SECONDS, medians * median)
        return delay

    def _tick(self) -> None:
        self._is_ticking = bool(self._watched)
        if not self._watched:
            return
        self._loop.call_later(_TICK_SECONDS, self._tick)
        if len(self._answered) < _FEWEST_SAMPLES or self._saved < 1:
            return
        now = self._loop.time()
        old = [call for call in self._watched if now - call.sent_at > _SOONEST_SECONDS]
        delays = {size: self._delay(size) for size in {call.size for call in old}}
        if not (late := [call for call in old if now - call.sent_at > delays[call.size]]):
            return
        answered = [end - start for _, start, end in self._answered if end > late[0].sent_at]
        if len(late) > max(1, _LATE_SHARE * (len(answered) + len(late))):
            return
        # After quick steps, the last calls of a slow one are no stragglers.
        lately = _FEWEST_MEDIANS * statistics.median(answered or [0])
        for call in late:
            is_due = now - max([call.sent_at, *call.hedged_at]) > max(lately, delays[call.size])
            if is_due and self._saved >= 1 and len(call.hedged_at) < _MOST_HEDGES and call.hedge():
                self._saved -= 1
                call.hedged_at.append(now)


class _HedgedAttempt:
    """One attempt at a call, and the hedges that are sent beside it if it straggles. The first verdict wins."""

    def __init__(self, pool: EndpointPool, call: Call) -> None:
        self._pool, self._call, self._stop = pool, call, asyncio.timeout(None)
        self._hedges: list[asyncio.Task[None]] = []
        self._won: Response | None = None
        self._tokens = Tokens()

    async def run(self, endpoint: Endpoint, on_wire: OnWire) -> JudgeResult:
        try:
            async with self._stop:
                response = await self._send(endpoint, self._call, on_wire)
        except (Fault, TimeoutError):
            if not self._won:
                raise
        finally:
            if self._hedges:
                for hedge in self._hedges:
                    hedge.cancel()
                await asyncio.wait(self._hedges)
                self._hedges.clear()
        return (self._won or response).result

    def hedge(self) -> bool:
        """Sends the call again if an endpoint has room to spare, and says whether it did."""
        endpoint = self._pool.pick((self._call.question.topic, "hedge"))
        if self._won or endpoint.limiter.strained or not endpoint.watchdog.works or endpoint.load > 1:
            return False
        self._hedges.append(asyncio.create_task(self._hedge(endpoint)))
        return True

    async def _hedge(self, endpoint: Endpoint) -> None:
        """One that fails costs the question nothing, as its first call is still under way."""
        endpoint.backend.metrics.hedges.inc()
        twin = replace(self._call, state=copy.copy(self._call.state))
        with contextlib.suppress(Fault):
            response = await self._send(endpoint, twin, lambda *_: contextlib.nullcontext(), optional=True)
            if isinstance(response.result, Verdict) and not self._won:
                self._won = response
                self._stop.reschedule(0)

    async def _send(self, endpoint: Endpoint, call: Call, on_wire: OnWire, optional: bool = False) -> Response:
        @contextlib.contextmanager
        def billed(ticket: Ticket, slot: Slot) -> Iterator[None]:
            try:
                with on_wire(ticket, slot):
                    yield
            except asyncio.CancelledError:
                # The loser of a race has read as much as the winner.
                if any(self._tokens):
                    endpoint.backend.usage.add(self._tokens)
                raise

        response = await endpoint.send(call, billed, optional)
        self._tokens = response.tokens
        return response


class RetryingCall:
    """One question's attempts, until there is a verdict or it is clear who is to blame.

    A pooled one gives up sooner, as its rollouts can still be asked about alone.
    """

    def __init__(self, pool: EndpointPool, stragglers: Stragglers, call: Call, pooled: bool = False) -> None:
        self._pool, self._stragglers, self._call, self._pooled = pool, stragglers, call, pooled
        self._strikes = self._unusable = 0
        # The epoch of a first failure, which is retried with no probe, and forgiven if the judge was failing.
        self._unchecked_in: int | None = None
        self._hangs = False
        self._no_files_since: float | None = None
        self._under_way: tuple[Ticket, Slot] | None = None
        self._input, self._struck = Suspect(), Counter[FaultKind]()
        self._unanswered: tuple[RecentCalls, Sent] | None = None

    async def run(self) -> JudgeResult:
        """The verdict, or the fault that ended the attempts."""
        retrying = AsyncRetrying(retry=retry_if_result(lambda o: isinstance(o, _Again)), wait=_pause, sleep=self._sleep)
        result: JudgeResult = await retrying(self._attempt)
        return result

    def blame(self) -> Blame:
        """Whose fault it is that there is no verdict yet."""
        if self._input.is_blamed:
            return Blame.INPUT
        return self._unanswered[0].blame(self._unanswered[1]) if self._unanswered else Blame.NONE

    async def _attempt(self) -> JudgeResult | _Again:
        endpoint, self._under_way = self._pool.pick(self._call.prefix or self._call.question.topic), None
        attempt = _HedgedAttempt(self._pool, self._call)
        try:
            result = await attempt.run(endpoint, partial(self._on_wire, endpoint, attempt))
        except Fault as fault:
            return await self._after(fault, endpoint)
        if isinstance(result, Verdict):
            endpoint.backend.metrics.calls("ok").inc()
            return result
        endpoint.backend.report(result)
        self._unusable += not result.is_mended
        self._input.is_blamed |= self._unusable > 1
        is_hopeless = result.caused_by_input or self._unusable > self._pool.options.validation_retries
        if is_hopeless and endpoint.known_good.is_in_doubt and self._under_way:
            is_hopeless = await endpoint.watchdog.answers_others(self._under_way[0])
            if not is_hopeless:
                self._unusable, self._input.is_blamed, self._unanswered, self._call.state = 0, False, None, None
                await self._until_it_works()
        return result.final(caused_by_input=True) if is_hopeless else _Again()

    @contextlib.contextmanager
    def _on_wire(self, endpoint: Endpoint, attempt: _HedgedAttempt, ticket: Ticket, slot: Slot) -> Iterator[None]:
        question, self._under_way = self._call.question, (ticket, slot)
        size = Size(question.prompt, question.size * (cast(Poolable, question).width if self._pooled else 1))
        # A pooled call that hangs is asked again for each rollout, and must not count against the judge as well.
        calls = RecentCalls() if self._pooled else endpoint.watchdog.calls
        sent, is_answered = calls.begin(self._input), False
        self._unanswered = calls, sent
        try:
            with self._stragglers.watching(size, attempt.hedge):
                yield
            is_answered = True
        except Fault as fault:
            # Or a policy could hide its hangs among refusals.
            self._unanswered, is_answered = None, fault.kind in REFUSALS
            raise
        finally:
            calls.end(sent, is_answered)

    async def _after(self, fault: Fault, endpoint: Endpoint) -> Fault | _Again:
        """What follows from a failed call."""
        kind = fault.kind
        if kind is FaultKind.OVER_BUDGET:
            return fault.final(fault.caused_by_input)
        is_spent = kind is FaultKind.DROPPED and endpoint.backend.budgets.is_spent(self._call.context.origin.run)
        if self._pool.outage or is_spent:
            return Fault(FaultKind.DROPPED)
        if not self._under_way or kind in (FaultKind.ADAPTED, FaultKind.OUT_OF_FUNDS):
            return _Again()
        if kind is FaultKind.THROTTLED:
            self._pool.alerts.balance.hear(fault)
            return _Again(THROTTLE_BACKOFF, fault.retry_after or 0.0)
        if kind is FaultKind.NO_FILES:
            return self._wait_for_files(fault, endpoint)
        if fault.is_mended or (kind is FaultKind.OVERFLOW and self._shorten()):
            return _Again()
        ticket, slot = self._under_way
        if kind is FaultKind.TIMEOUT and not self._hangs and endpoint.limiter.overloaded(slot):
            self._unanswered = None
            await self._until_it_works()
            return _Again()
        return await self._assign_blame(fault, endpoint, ticket)

    async def _assign_blame(self, fault: Fault, endpoint: Endpoint, ticket: Ticket) -> Fault | _Again:
        """An attempt is used up only if the judge is seen to answer others."""
        allowed = max(1, self._pool.options.max_retries)
        if self._pooled:
            allowed = min(allowed, 1 if fault.kind is FaultKind.TIMEOUT else 2)
        again, watchdog = _Again(ERROR_BACKOFF, fault.retry_after or 0.0), endpoint.watchdog
        is_first = not self._strikes and self._unchecked_in is None and fault.kind is not FaultKind.TIMEOUT
        if is_first and allowed > 2 and fault.kind not in _ATTEMPTS and watchdog.works and len(self._pool.all) == 1:
            self._unchecked_in = ticket.epoch
            return again
        if not await watchdog.answers_others(ticket):
            self._unanswered = None
            await self._until_it_works()
            return _Again(at_least=again.at_least)
        self._strikes += 1 + (not self._strikes and self._unchecked_in == ticket.epoch)
        self._hangs = self._hangs or fault.kind is FaultKind.TIMEOUT
        self._input.is_blamed |= self._hangs or self._strikes > 1
        self._struck[fault.kind] += 1
        if self._strikes >= allowed or self._struck[fault.kind] >= _ATTEMPTS.get(fault.kind, allowed):
            self._input.is_blamed = True
            return fault.final(caused_by_input=True)
        return _Again() if fault.kind is FaultKind.TIMEOUT else again

    def _wait_for_files(self, fault: Fault, endpoint: Endpoint) -> Fault | _Again:
        """Calls that end free descriptors. If none is under way, only turning requests away can."""
        now = asyncio.get_running_loop().time()
        self._no_files_since = max(self._no_files_since or now, endpoint.watchdog.last_success or 0.0)
        stuck = now - self._no_files_since > _NO_FILES_SECONDS and not endpoint.limiter.active
        return fault.final(caused_by_input=False) if stuck else _Again(at_least=0.2)

    def _shorten(self) -> bool:
        """A policy that could fill more than half of the message could push out what speaks against it."""
        question, shortenings = self._call.question, self._call.shortenings
        if (shorter := question.message(shortenings + 1)) == question.message(shortenings):
            return False
        if 2 * question.policy_chars > len(shorter):
            return False
        self._call.shortenings += 1
        return True

    async def _until_it_works(self) -> None:
        while not (self._pool.works or self._pool.outage):
            await self._pool.changes.wait()

    async def _sleep(self, seconds: float) -> None:
        """An outage ends the sleep, and the next attempt then finds it."""
        clock = asyncio.get_running_loop().time
        end = clock() + seconds
        while not self._pool.outage and end > clock() + 1e-3:
            await self._pool.changes.wait(end - clock())


def _pause(state: RetryCallState) -> float:
    assert state.outcome
    again: _Again = state.outcome.result()
    return max(again.backoff(state), again.at_least)
