"""Asking again: after a call has failed, and beside one that takes far longer than its like."""

import asyncio
import contextlib
import copy
import math
import statistics
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple, cast

from cachetools import TTLCache
from tenacity import AsyncRetrying, RetryCallState, retry_if_result, wait_none, wait_random_exponential
from tenacity.wait import wait_base

from reward_server.common.errors import Blame
from reward_server.common.logs import SparingLog
from reward_server.core.faults import REFUSALS, Fault, Kind
from reward_server.core.questions import Poolable, Question, UnusableVerdict, Verdict
from reward_server.core.types import Origin, Prompt
from reward_server.judges.backends.chat.backend import Call
from reward_server.judges.backends.chat.errors import LOW_BALANCE_HINT
from reward_server.judges.backends.chat.replies import Completion, CutPrompt, after_thinking, read_verdict
from reward_server.judges.backends.chat.requests import OutputLimit
from reward_server.judges.endpoints import Route, Routes, Slot
from reward_server.judges.usage import Tokens
from reward_server.judges.watchdog import Input, RecentCalls, Sent, Ticket

ERROR_BACKOFF: wait_base = wait_random_exponential(0.5, max=10)
THROTTLE_BACKOFF: wait_base = wait_random_exponential(0.1, min=0.05, max=10)
_KEPT_REPLY_CHARS = 20_000
_NO_FILES_SECONDS = 3.0
# Fewer attempts where another would only meet the same answer.
_ATTEMPTS = {Kind.REFUSED: 2, Kind.OVERFLOW: 1, Kind.BAD_REQUEST: 2, Kind.REJECTED: 2}

_log = SparingLog(__name__)
_SOONEST_SECONDS, _TICK_SECONDS = 1.0, 0.05
_SAMPLES, _FEWEST_SAMPLES = 1024, 20
# The delay, in medians: late enough that the judge's usual spread is not hedged.
_FEWEST_MEDIANS, _MOST_MEDIANS = 1.5, 3.0
_MOST_HEDGES = 2
# Unused hedges are saved up over at most so many calls, so that the share holds for a step as well as for a run.
_SAVED_CALLS = 512
# If more calls than this are late, the judge is slow, and asking again would only add to its load.
_LATE_SHARE = 0.15


@dataclass(frozen=True)
class Asker:
    """Who asks, with which prompts by their labels, and until when by the event loop's clock.

    An `optional` question is for no reward, and gets only what a budget can spare.
    """

    origin: Origin
    prompts: Mapping[str, Prompt]
    due: float
    grace: float = 0.0
    optional: bool = False

    @property
    def deadline(self) -> float:
        """When its calls end. In the `grace` after `due`, a retry of the request can still find them."""
        return self.due + self.grace

    @property
    def payer(self) -> tuple[str | None, bool]:
        """Equal for those to whom a budget gives the same answer."""
        return self.origin.run, self.optional


class _ReadLess(UnusableVerdict):
    """The note on a second ask may have made the judge cut the question, so the next ask goes without one."""


class _Again(NamedTuple):
    backoff: wait_base = wait_none()
    at_least: float = 0.0


@dataclass(slots=True)
class _Race:
    """An attempt and its hedges. A hedge that wins ends the attempt through `stop`."""

    stop: asyncio.Timeout
    hedges: list[asyncio.Task[None]] = field(default_factory=list)
    verdict: Verdict | None = None
    tokens: Tokens | None = None


class Inquiry:
    """One question's attempts. A `pooled` one gives up sooner, as its rollouts can still be asked about alone."""

    def __init__(
        self, routes: Routes, stragglers: "Stragglers", question: Question, asker: Asker, pooled: bool = False
    ) -> None:
        self._routes, self._options, self._stragglers = routes, routes.options, stragglers
        self._question, self._asker, self._pooled = question, asker, pooled
        self._limit = OutputLimit(self._options.max_output_tokens or question.output_tokens)
        self._shortenings = self._strikes = self._unusable = self._sent_limit = 0
        self._correction, self._read_at_first = "", 0
        # The epoch of a first failure, which is retried with no probe, and forgiven if the judge was failing.
        self._unchecked_in: int | None = None
        self._hangs = False
        self._no_files_since: float | None = None
        self._under_way: tuple[Ticket, Slot] | None = None
        self._is_hedge = False
        self._input, self._struck = Input(), Counter[Kind]()
        self._unanswered: tuple[RecentCalls, Sent] | None = None

    async def ruling(self) -> Verdict | Fault:
        """The verdict, or the fault that ended the attempts."""
        retrying = AsyncRetrying(retry=retry_if_result(lambda o: isinstance(o, _Again)), wait=_pause, sleep=self._sleep)
        ruling: Verdict | Fault = await retrying(self._attempt)
        return ruling

    def blame(self) -> Blame:
        """Whose fault it is that there is no verdict yet."""
        if self._input.is_blamed:
            return Blame.INPUT
        return self._unanswered[0].blame(self._unanswered[1]) if self._unanswered else Blame.NONE

    async def _attempt(self) -> Verdict | Fault | _Again:
        route, self._under_way = self._routes.pick(self._question.topic), None
        race = _Race(asyncio.timeout(None))
        try:
            call, completion = await self._raced(route, race)
        except TimeoutError:
            assert race.verdict
            return race.verdict
        except Fault as fault:
            return race.verdict or await self._after(fault, route)
        try:
            return race.verdict or self._read(call, completion, route)
        except UnusableVerdict as problem:
            return self._ask_again(problem, call, completion)

    async def _raced(self, route: Route, race: _Race) -> tuple[Call, Completion]:
        try:
            async with race.stop:
                return await self._call(route, race)
        finally:
            if race.hedges:
                for hedge in race.hedges:
                    hedge.cancel()
                await asyncio.wait(race.hedges)
                race.hedges.clear()

    def _start_hedge(self, race: _Race) -> bool:
        route = self._routes.pick((self._question.topic, "hedge"))
        if race.verdict or route.limiter.strained or not route.watchdog.works or route.load > 1:
            return False
        twin = copy.copy(self)
        twin._is_hedge = True
        race.hedges.append(asyncio.create_task(twin._hedge(route, race)))
        return True

    async def _hedge(self, route: Route, race: _Race) -> None:
        """One that fails costs the question nothing, as its first call is still under way."""
        self._routes.metrics.hedges.inc()
        with contextlib.suppress(Fault, UnusableVerdict):
            verdict = self._read(*await self._call(route, race), route)
            if not race.verdict:
                race.verdict = verdict
                race.stop.reschedule(0)

    @contextlib.contextmanager
    def _watched(self, route: Route, race: _Race) -> Iterator[None]:
        if self._is_hedge:
            yield
            return
        size = Size(
            self._question.prompt, self._question.size * (cast(Poolable, self._question).width if self._pooled else 1)
        )
        # A pooled call that hangs is asked again for each rollout, and must not count against the judge as well.
        calls = RecentCalls() if self._pooled else route.watchdog.calls
        sent, is_answered = calls.begin(self._input), False
        self._unanswered = calls, sent
        try:
            with self._stragglers.watching(size, lambda: self._start_hedge(race)):
                yield
            is_answered = True
        except Fault as fault:
            # Or a policy could hide its hangs among refusals.
            self._unanswered, is_answered = None, fault.kind in REFUSALS
            raise
        finally:
            calls.end(sent, is_answered)

    async def _call(self, route: Route, race: _Race) -> tuple[Call, Completion]:
        origin, watchdog, ticket = self._asker.origin, route.watchdog, None
        limit, most = self._planned(route)
        data_bytes = len(self._question.message(self._shortenings).encode()) if most else 0
        reserving = self._routes.usage.reserving(most, origin.run, data_bytes, self._is_hedge or self._asker.optional)
        try:
            async with reserving, route.limiter.slot((origin.lane, origin.run)) as slot:
                if watchdog.outage:
                    raise Fault(Kind.DROPPED)
                self._under_way = ticket, _ = watchdog.begin(), slot
                # Built only now, so that queued calls hold no copy of their text.
                self._sent_limit = limit if most else self._limit.next(route.endpoint.need)
                call = self._built(self._sent_limit, most)
                try:
                    with self._watched(route, race):
                        completion = await route.endpoint.complete(call)
                except Fault as fault:
                    if fault.kind in (Kind.THROTTLED, Kind.NO_FILES):
                        route.limiter.throttled()
                    elif fault.kind is Kind.OUT_OF_FUNDS:
                        # Before the slot is free, so that no queued call takes it.
                        watchdog.failed(ticket, fault, origin)
                    raise
                except asyncio.CancelledError:
                    # The loser of a race has read as much as the winner.
                    if race.tokens and any(race.tokens):
                        self._routes.usage.add(race.tokens)
                    raise
                race.tokens = completion.tokens
                route.limiter.succeeded(slot)
        except Fault as fault:
            if ticket:
                route.endpoint.report(fault)
                watchdog.failed(ticket, fault, origin)
            raise
        watchdog.succeeded(ticket)
        return call, completion

    def _planned(self, route: Route) -> tuple[int, Tokens | None]:
        """The output limit, and under a budget the tokens to reserve for a call that has it."""
        limit, budgets = self._limit.next(route.endpoint.need), self._routes.around.budgets
        most = route.endpoint.most_tokens(self._built(limit)) if budgets.is_set else None
        # Room to spare must not be why a call does not fit.
        if most and limit > self._limit.next() and 2 * most.cost(self._options) > budgets.left(self._asker.origin.run):
            return self._limit.next(), route.endpoint.most_tokens(self._built(self._limit.next()))
        return limit, most

    def _built(self, limit: int, reserved: Tokens | None = None) -> Call:
        question = self._question
        messages = [
            {"role": "system", "content": self._asker.prompts[question.prompt].instructions},
            {"role": "user", "content": question.message(self._shortenings) + self._correction},
        ]
        return Call(messages, question.schema, limit, self._asker.origin.run, reserved)

    def _read(self, call: Call, completion: Completion, route: Route) -> Verdict:
        if completion.cut_off:
            raise UnusableVerdict("it was cut off at the token limit")
        if self._correction and 0 < completion.tokens.read < self._read_at_first:
            raise _ReadLess("the judge read less of the question when it was asked again")
        verdict = read_verdict(completion.content, self._question, call.messages[1]["content"])
        route.endpoint.need.learn(completion.tokens.output, self._limit.too_few)
        self._routes.metrics.calls("ok").inc()
        reply = completion.content[-_KEPT_REPLY_CHARS:]
        return replace(verdict, model=completion.model, shortened=bool(self._shortenings), reply=reply)

    def _ask_again(self, problem: UnusableVerdict, call: Call, completion: Completion) -> Fault | _Again:
        fault = Fault(Kind.UNUSABLE, str(problem), caused_by_input=True)
        self._routes.metrics.calls(fault.kind).inc()
        _log.warning(fault.kind, str(fault))
        self._unusable += not isinstance(problem, _ReadLess)
        self._input.is_blamed |= self._unusable > 1
        if self._unusable > self._options.validation_retries:
            return fault
        if completion.cut_off:
            self._limit.cut_off(call.max_tokens, f'"{self._question.reply_key}"' in after_thinking(completion.content))
        # At temperature 0 the same text would bring the same reply. A further message could push the data out.
        note = f"Reply {self._unusable} was unusable: {problem}. Give the whole verdict as one json object, briefly."
        self._correction = "" if isinstance(problem, _ReadLess) else f"\n\n{note}"
        if call.messages[1]["content"] == self._question.message(self._shortenings):
            self._read_at_first = completion.tokens.read
        return _Again()

    async def _after(self, fault: Fault, route: Route) -> Fault | _Again:
        """What follows from a failed call."""
        kind = fault.kind
        if kind is Kind.OVER_BUDGET:
            return fault.final(fault.caused_by_input)
        if self._routes.outage or (
            kind is Kind.DROPPED and self._routes.around.budgets.is_spent(self._asker.origin.run)
        ):
            return Fault(Kind.DROPPED)
        if not self._under_way or kind in (Kind.ADAPTED, Kind.OUT_OF_FUNDS):
            return _Again()
        if kind is Kind.THROTTLED:
            if LOW_BALANCE_HINT in fault.provider_text.lower():
                self._routes.balance.hinted_low()
            return _Again(THROTTLE_BACKOFF, fault.retry_after or 0.0)
        if kind is Kind.NO_FILES:
            return self._wait_for_files(fault, route)
        can_lower = kind is Kind.OVERFLOW and not isinstance(fault, CutPrompt) and self._limit.lower(self._sent_limit)
        if can_lower or (kind is Kind.OVERFLOW and self._shorten()):
            return _Again()
        ticket, slot = self._under_way
        if kind is Kind.TIMEOUT and not self._hangs and route.limiter.overloaded(slot):
            self._unanswered = None
            await self._until_it_works()
            return _Again()
        return await self._assign_blame(fault, route, ticket)

    async def _assign_blame(self, fault: Fault, route: Route, ticket: Ticket) -> Fault | _Again:
        """An attempt is used up only if the judge is seen to answer others."""
        allowed = max(1, self._options.max_retries)
        if self._pooled:
            allowed = min(allowed, 1 if fault.kind is Kind.TIMEOUT else 2)
        again, watchdog = _Again(ERROR_BACKOFF, fault.retry_after or 0.0), route.watchdog
        is_first = not self._strikes and self._unchecked_in is None and fault.kind is not Kind.TIMEOUT
        if is_first and allowed > 2 and fault.kind not in _ATTEMPTS and watchdog.works and len(self._routes.all) == 1:
            self._unchecked_in = ticket.epoch
            return again
        if not await watchdog.answers_others(ticket):
            self._unanswered = None
            await self._until_it_works()
            return _Again(at_least=again.at_least)
        self._strikes += 1 + (not self._strikes and self._unchecked_in == ticket.epoch)
        self._hangs = self._hangs or fault.kind is Kind.TIMEOUT
        self._input.is_blamed |= self._hangs or self._strikes > 1
        self._struck[fault.kind] += 1
        if self._strikes >= allowed or self._struck[fault.kind] >= _ATTEMPTS.get(fault.kind, allowed):
            self._input.is_blamed = True
            return fault.final(caused_by_input=True)
        return _Again() if fault.kind is Kind.TIMEOUT else again

    def _wait_for_files(self, fault: Fault, route: Route) -> Fault | _Again:
        """Calls that end free descriptors. If none is under way, only turning requests away can."""
        now = asyncio.get_running_loop().time()
        self._no_files_since = max(self._no_files_since or now, route.watchdog.last_success or 0.0)
        stuck = now - self._no_files_since > _NO_FILES_SECONDS and not route.limiter.active
        return fault.final(caused_by_input=False) if stuck else _Again(at_least=0.2)

    def _shorten(self) -> bool:
        """A policy that could fill more than half of the message could push out what speaks against it."""
        shorter = self._question.message(self._shortenings + 1)
        if shorter == self._question.message(self._shortenings) or 2 * self._question.policy_chars > len(shorter):
            return False
        self._shortenings, self._read_at_first = self._shortenings + 1, 0
        return True

    async def _until_it_works(self) -> None:
        while not (self._routes.works or self._routes.outage):
            await self._routes.around.changes.wait()

    async def _sleep(self, seconds: float) -> None:
        """An outage ends the sleep, and the next attempt then finds it."""
        clock = asyncio.get_running_loop().time
        end = clock() + seconds
        while not self._routes.outage and end > clock() + 1e-3:
            await self._routes.around.changes.wait(end - clock())


def _pause(state: RetryCallState) -> float:
    assert state.outcome
    again: _Again = state.outcome.result()
    return max(again.backoff(state), again.at_least)


class Size(NamedTuple):
    """What a call's time depends on."""

    prompt: str
    items: int


@dataclass(eq=False, slots=True)
class Watched:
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
        self._watched: dict[Watched, None] = {}
        self._is_ticking = False

    @contextlib.contextmanager
    def watching(self, size: Size, hedge: Callable[[], bool]) -> Iterator[None]:
        """Around a call. Its time is learnt if it succeeds."""
        call = Watched(size, hedge, self._loop.time())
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
