"""Where a judge's calls go, and how many at once. An endpoint is one address with one key."""

import asyncio
import contextlib
import itertools
import math
import statistics
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Hashable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from cachetools import TTLCache

from reward_server.common.tasks import Background
from reward_server.common.urls import origin
from reward_server.core.faults import Fault, FaultKind
from reward_server.judges.alerts import JudgeAlerts
from reward_server.judges.backend import Backend, Call, JudgeResult, Response, Services
from reward_server.judges.backends import backend_for
from reward_server.judges.budgets import Cost
from reward_server.judges.ledger import Usage
from reward_server.judges.options import JudgeOptions
from reward_server.judges.watchdog import KnownGood, Ticket, Watchdog
from reward_server.telemetry.alerts import Alert

# A command whose judge has never answered should say so soon.
_COMMANDS_PATIENCE_SECONDS = 2.0
_LEAST_SILENCE_SECONDS = 1.0
_STICKY_SECONDS = 60.0
_STICKY_TOPICS = 50_000
_CALM_SUCCESSES = 20
_CAUTIOUS_STEP = 0.1
_REMEMBERED_CALLS = 2048
# A queue at the judge shows as latency that follows the number of calls ahead. It is looked for every so many calls.
_QUEUE_SAMPLE, _QUEUE_WINDOW, _QUEUE_CORRELATION = 16, 256, 0.8
# The limit is set so that a call takes this many times its unqueued latency, which leaves the judge no idle moment.
_QUEUE_DEPTH, _SHORTEST_AIM_SECONDS = 3, 1.0
# Calls that are sent within this share of the timeout may reach the judge in any order.
_SAME_WAVE = 0.1
_STRAIN_SECONDS = 60.0


@dataclass(slots=True, eq=False)
class Slot:
    """A call under way. `position` counts it with those that were under way when it was sent."""

    sent_at: float
    position: int
    timer: asyncio.TimerHandle | None = None
    limit: asyncio.Timeout | None = None


class _Success(NamedTuple):
    sent_at: float
    ended_at: float
    position: int


class Limiter:
    """The limit on concurrent calls. It falls on 429s, timeouts and queues at the judge, and successes raise it."""

    def __init__(self, ceiling: int, timeout: float) -> None:
        self._ceiling, self._timeout = ceiling, timeout
        self._loop = asyncio.get_running_loop()
        self.limit = float(ceiling)
        self.active = self.queued = 0
        self._waiting: dict[Hashable, deque[asyncio.Future[None]]] = {}
        self._slots: set[Slot] = set()
        self._successes: deque[_Success] = deque(maxlen=_REMEMBERED_CALLS)
        self._timeouts: deque[float] = deque(maxlen=_REMEMBERED_CALLS)
        self._since_idle, self._calm = 0, _CALM_SUCCESSES
        self._aim, self._cut_at, self._cut_by_timeouts = math.inf, -math.inf, False

    @property
    def strained(self) -> bool:
        """Whether calls wait here, or have lately been throttled or queued at the judge."""
        return bool(self.queued) or self._loop.time() < self._cut_at + _STRAIN_SECONDS

    @contextlib.asynccontextmanager
    async def slot(self, owner: Hashable) -> AsyncIterator[Slot]:
        """Waits its turn, which owners take in rotation, and holds the call to the timeout. Raises Fault."""
        if self.queued or self.active + 1 > self.limit:
            await self._turn(owner)
        else:
            self.active += 1
        slot = Slot(self._loop.time(), self.active)
        self._slots.add(slot)
        try:
            # A wall-clock limit, as a queueing provider sends blank lines that defeat a read timeout.
            async with asyncio.timeout(None) as limit:
                slot.timer, slot.limit = self._loop.call_later(self._timeout, self._expire, slot, limit), limit
                yield slot
        except TimeoutError:
            self._timeouts.append(self._loop.time())
            raise Fault(FaultKind.TIMEOUT) from None
        finally:
            if slot.timer:
                slot.timer.cancel()
            slot.timer = slot.limit = None
            self._slots.remove(slot)
            self._release()

    def throttled(self) -> None:
        """Hears of a 429 on a held slot. A burst lowers the limit to the calls admitted, and no further."""
        self._cut(max(self.active - 1, 0.9 * self.limit))
        self._calm = 0

    def succeeded(self, slot: Slot) -> None:
        """Hears of a success on a slot that is still held."""
        now = self._loop.time()
        self._successes.append(_Success(slot.sent_at, now, slot.position))
        self._calm += 1
        self._since_idle += 1
        seconds = max(1e-3, now - slot.sent_at)
        raised = self.limit + (1 if self._calm > _CALM_SUCCESSES and seconds < self._aim else _CAUTIOUS_STEP)
        if self._cut_by_timeouts:
            # Quick answers show that the calls hung, and that the judge was not overloaded.
            raised = max(raised, slot.position * self._aim / seconds / 2)
        self.limit = min(self._ceiling, raised)
        if self._since_idle % _QUEUE_SAMPLE == 0:
            self._look_for_queue()

    def overloaded(self, slot: Slot) -> bool:
        """After a timeout: whether more calls of its wave were slow than were answered. If so, the limit falls."""
        now, wave = self._loop.time(), slot.sent_at - _SAME_WAVE * self._timeout
        slow = sum(now - other.sent_at > self._timeout / 2 for other in self._slots)
        slow += sum(ended_at > slot.sent_at for ended_at in self._timeouts)
        answered = sum(success.sent_at >= wave for success in self._successes)
        if slow <= max(1, answered):
            return False
        self._cut(max(slow / 4, answered / 2))
        self._aim, self._cut_by_timeouts = self._timeout / 2, True
        return True

    def drop_queued(self) -> None:
        """Ends every wait for a turn."""
        waiting, self._waiting = self._waiting, {}
        for turn in itertools.chain.from_iterable(waiting.values()):
            if not turn.done():
                self.queued -= 1
                turn.set_exception(Fault(FaultKind.DROPPED))

    def time_out_all(self) -> None:
        """Ends every call under way as if its time were up."""
        for slot in self._slots:
            if slot.timer and slot.limit and not slot.limit.expired():
                slot.timer.cancel()
                slot.limit.reschedule(self._loop.time())

    async def _turn(self, owner: Hashable) -> None:
        turn = self._loop.create_future()
        self._waiting.setdefault(owner, deque()).append(turn)
        self.queued += 1
        self._admit()
        try:
            await turn
        except asyncio.CancelledError:
            if turn.cancelled():
                self.queued -= 1
            elif not turn.exception():
                self._release()
            raise

    def _release(self) -> None:
        self.active -= 1
        self._admit()
        if not self.active:
            self._since_idle = 0

    def _admit(self) -> None:
        while self._waiting and self.active + 1 <= self.limit:
            owner = next(iter(self._waiting))
            turns = self._waiting.pop(owner)
            turn = turns.popleft()
            if turns:
                self._waiting[owner] = turns
            if not turn.done():
                self.queued -= 1
                self.active += 1
                turn.set_result(None)

    def _expire(self, slot: Slot, limit: asyncio.Timeout) -> None:
        """A call's time runs from the last answer to a call ahead of it, so a queue that moves wastes no work."""
        wave = slot.sent_at + _SAME_WAVE * self._timeout
        moved_at = max((success.ended_at for success in self._successes if success.sent_at <= wave), default=-math.inf)
        if moved_at + self._timeout > self._loop.time() + 0.01:
            slot.timer = self._loop.call_at(moved_at + self._timeout, self._expire, slot, limit)
        else:
            limit.reschedule(self._loop.time())

    def _look_for_queue(self) -> None:
        recent = list(itertools.islice(reversed(self._successes), min(self._since_idle, _QUEUE_WINDOW)))
        seconds = [success.ended_at - success.sent_at for success in recent]
        aim = min(max(_QUEUE_DEPTH * min(seconds), _SHORTEST_AIM_SECONDS), self._timeout / 2)
        span = recent[0].ended_at - recent[-1].ended_at
        if seconds[0] <= aim or seconds[0] < 2 * min(seconds) or span <= 0:
            return
        with contextlib.suppress(statistics.StatisticsError):
            if statistics.correlation([success.position for success in recent], seconds) > _QUEUE_CORRELATION:
                self._cut(aim * (len(recent) - 1) / span)
                self._aim = aim

    def _cut(self, limit: float) -> None:
        self.limit = min(self.limit, max(1.0, limit))
        self._cut_at, self._cut_by_timeouts = self._loop.time(), False


# Wraps the time for which an attempt is with the judge.
OnWire = Callable[[Ticket, Slot], contextlib.AbstractContextManager[None]]


class Endpoint:
    """One address with one key: its backend, its limit on concurrent calls, and its watchdog."""

    def __init__(self, name: str, backend: Backend, services: Services, moved: Callable[["Endpoint"], None]) -> None:
        self.name, self.backend, self._budgets, options = name, backend, services.budgets, backend.options
        self.limiter = Limiter(options.max_concurrent, options.request_timeout)
        self.known_good = KnownGood()
        first_patience = None if services.serving else _COMMANDS_PATIENCE_SECONDS
        self.watchdog = Watchdog(
            self._probe, partial(moved, self), options.probe_interval, options.unavailable_after, first_patience
        )

    @property
    def load(self) -> float:
        """Its calls and one more, as a share of what it can take."""
        return (self.limiter.active + self.limiter.queued + 1) / self.limiter.limit

    @property
    def silence(self) -> float:
        """The seconds for which it has answered neither a probe nor anything else."""
        return min(self.watchdog.silence, max(0.0, asyncio.get_running_loop().time() - self.backend.probe_held_until))

    def describe(self) -> dict[str, Any]:
        watchdog, limiter, now = self.watchdog, self.limiter, asyncio.get_running_loop().time()
        quiet = None if watchdog.last_success is None else round(now - watchdog.last_success, 1)
        calls = {"limit": int(limiter.limit), "active": limiter.active, "queued": limiter.queued}
        health = {"state": watchdog.state, "outage": watchdog.outage}
        return {"address": self.name, **health, **calls, "seconds_since_success": quiet}

    async def send(self, call: Call, on_wire: OnWire, optional: bool = False) -> Response:
        """One attempt, as soon as the budget and the limit have room for it. Raises Fault."""
        origin, watchdog, ticket = call.context.origin, self.watchdog, None
        try:
            async with self._reserving(call, optional), self.limiter.slot((origin.lane, origin.run)) as slot:
                if watchdog.outage:
                    raise Fault(FaultKind.DROPPED)
                ticket = watchdog.begin()
                try:
                    with on_wire(ticket, slot):
                        response = await self.backend.send(call)
                except Fault as fault:
                    if fault.kind in (FaultKind.THROTTLED, FaultKind.NO_FILES):
                        self.limiter.throttled()
                    elif fault.kind is FaultKind.OUT_OF_FUNDS:
                        # Before the slot is free, so that no queued call takes it.
                        watchdog.failed(ticket, fault, origin)
                    raise
                self.limiter.succeeded(slot)
        except Fault as fault:
            if ticket:
                self.backend.report(fault)
                watchdog.failed(ticket, fault, origin)
            raise
        self.known_good.note(call, response.result)
        if isinstance(response.result, Fault) and self.known_good.is_in_doubt:
            watchdog.failed(ticket, response.result, origin)
        else:
            watchdog.succeeded(ticket)
        self.backend.metrics.call_seconds.observe(asyncio.get_running_loop().time() - slot.sent_at)
        return response

    async def _probe(self) -> None:
        await self.backend.probe()
        await self.known_good.probe(self._ask_aside)

    async def _ask_aside(self, call: Call) -> JudgeResult:
        try:
            async with self._reserving(call, optional=False), asyncio.timeout(self.backend.options.request_timeout):
                return (await self.backend.send(call)).result
        except TimeoutError:
            raise Fault(FaultKind.TIMEOUT) from None

    def _reserving(self, call: Call, optional: bool) -> contextlib.AbstractAsyncContextManager[None]:
        call.reserved = most = self.backend.most_tokens(call) if self._budgets.is_set else None
        if not (most and any(most)):
            return contextlib.nullcontext()
        without_data = most._replace(input=most.input - len(call.question.message(call.shortenings).encode()))
        costs = most.cost(self.backend.options), without_data.cost(self.backend.options)
        return self._budgets.reserving(call.context.origin.run, Cost(*costs, optional or call.context.optional))


class EndpointPool:
    """A judge's endpoints. The judge is in an outage only when all of them are."""

    def __init__(self, options: JudgeOptions, services: Services, usage: Usage) -> None:
        self.options, self.changes = options, services.changes
        self.all: list[Endpoint] = []
        for address, (number, key) in itertools.product(options.api_base or [""], enumerate(options.api_keys, 1)):
            name = (origin(address) if address else options.model) + f" with key {number}" * (len(options.api_keys) > 1)
            twins = sum(endpoint.name.startswith(name) for endpoint in self.all)
            backend = backend_for(options)(options, address, key, usage, services)
            self.all.append(Endpoint(f"{name} ({twins + 1})" if twins else name, backend, services, self._moved))
        self.outage: Alert | None = None
        self.alerts = JudgeAlerts(options, services, self.all)
        self._sticky: TTLCache[Hashable, Endpoint] = TTLCache(_STICKY_TOPICS, _STICKY_SECONDS, time.monotonic)
        self._background = Background()
        for loop in (*(endpoint.watchdog.watch for endpoint in self.all), *self.alerts.loops):
            self._background.keep(loop)

    @property
    def works(self) -> bool:
        """Whether calls are expected to succeed on some endpoint."""
        return any(endpoint.watchdog.works for endpoint in self.all)

    @property
    def silent(self) -> bool:
        """Whether a probe has failed on every endpoint, with no success since."""
        return not any(endpoint.watchdog.works or endpoint.watchdog.failing_since is None for endpoint in self.all)

    def pick(self, topic: Hashable) -> Endpoint:
        """The least loaded endpoint. A topic stays on its endpoint, for the prefix cache, unless that is far busier."""
        if len(self.all) == 1:
            return self.all[0]
        usable = [endpoint for endpoint in self.all if endpoint.watchdog.works]
        best = min(usable or self.all, key=lambda endpoint: (bool(endpoint.watchdog.outage), endpoint.load))
        usual = self._sticky.get(topic)
        if usual and usual in usable and usual.load <= 2 * best.load + 2:
            return usual
        self._sticky[topic] = best
        return best

    def check_on(self, patience: float) -> None:
        """Probes for a request that has waited so long. An address silent as long again loses its calls."""
        silent = [endpoint for endpoint in self.all if endpoint.silence >= max(patience, _LEAST_SILENCE_SECONDS)]
        has_other = any(endpoint.watchdog.works and endpoint.silence < patience / 2 for endpoint in self.all)
        for endpoint in self.all:
            endpoint.watchdog.check_on(patience / 2)
            if endpoint in silent and has_other and endpoint.watchdog.works:
                endpoint.watchdog.give_up()
                endpoint.limiter.time_out_all()

    def total(self, kind: str) -> float:
        """The sum of the limiters' `limit`, `active` or `queued`."""
        return float(sum(getattr(endpoint.limiter, kind) for endpoint in self.all))

    async def close(self) -> None:
        await self._background.stop()
        for endpoint in self.all:
            await endpoint.backend.close()

    def _moved(self, moved: Endpoint) -> None:
        if moved.watchdog.outage or (not moved.watchdog.works and self.works):
            moved.limiter.drop_queued()
        outages = [endpoint.watchdog.outage for endpoint in self.all]
        before, self.outage = self.outage, outages[0] if all(outages) else None
        self.changes.notify()
        self.alerts.report(moved, before, self.outage)
