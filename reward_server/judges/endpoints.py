"""Where a judge's calls go, and how many at once. An endpoint is one address with one key."""

import asyncio
import contextlib
import itertools
import logging
import math
import statistics
import time
from collections import deque
from collections.abc import AsyncIterator, Hashable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from cachetools import TTLCache

from reward_server.common.tasks import Background
from reward_server.common.urls import origin
from reward_server.core.faults import Fault, Kind
from reward_server.judges.backends.chat.backend import Endpoint
from reward_server.judges.balance import Balance
from reward_server.judges.options import JudgeOptions
from reward_server.judges.replicas import Replicas
from reward_server.judges.surroundings import Surroundings
from reward_server.judges.usage import Usage
from reward_server.judges.watchdog import State, Watchdog
from reward_server.telemetry.alerts import Alert, Topic, first_hit

log = logging.getLogger(__name__)

_CAUSES = {
    Alert.OUT_OF_FUNDS: "The judge's account is out of funds. Top it up.",
    Alert.REJECTED: "The judge rejects every call. Check JUDGE_API_KEY, JUDGE_MODEL and JUDGE_API_BASE with "
    "`reward-server doctor`, and the account's standing and region.",
    Alert.UNAVAILABLE: "The judge keeps failing or throttling, with no success. "
    "Check the provider's status and the network.",
}
_TOO_SLOW = (
    "The judge answers no call within JUDGE_REQUEST_TIMEOUT. "
    "Raise that if the judge is slow, as on a CPU, or else check the provider's status."
)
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


class Route:
    """One address with one key: its client, its limit and its health."""

    def __init__(self, routes: "Routes", name: str, address: str, key: str) -> None:
        options, around = routes.options, routes.around
        self.name, self.address = name, address
        self.endpoint = Endpoint(options, address, key, routes.metrics, routes.usage)
        self.limiter = Limiter(options.max_concurrent, options.request_timeout)
        self.watchdog = Watchdog(
            self.endpoint.probe,
            partial(routes.moved, self),
            options.probe_interval,
            options.unavailable_after,
            None if around.serving else _COMMANDS_PATIENCE_SECONDS,
        )
        self.replicas = None
        if around.serving and around.breaker and around.breaker.store.is_remote:
            self.replicas = Replicas(around.breaker, address, key, options.probe_interval)

    @property
    def load(self) -> float:
        """With one more call, over what it can take."""
        return (self.limiter.active + self.limiter.queued + 1) / self.limiter.limit

    @property
    def silence(self) -> float:
        """The seconds for which it has answered neither a probe nor anything else."""
        return min(self.watchdog.silence, max(0.0, asyncio.get_running_loop().time() - self.endpoint.probe_held_until))

    @property
    def trouble(self) -> str:
        """The cause of its outage, and the remedy."""
        outage, fault = self.watchdog.outage or Alert.UNAVAILABLE, self.watchdog.last_fault
        return _TOO_SLOW if outage is Alert.UNAVAILABLE and fault and fault.kind is Kind.TIMEOUT else _CAUSES[outage]


class Routes:
    """Picks a route for each call, and turns the routes' states into the judge's alerts."""

    def __init__(self, options: JudgeOptions, around: Surroundings, usage: Usage) -> None:
        self.options, self.around, self.usage = options, around, usage
        self.metrics = around.metrics.of_judge(options.name)
        self.all: list[Route] = []
        for address in options.api_base:
            for number, key in enumerate(options.api_keys, 1):
                name = origin(address) + f" with key {number}" * (len(options.api_keys) > 1)
                twins = sum(route.name.startswith(name) for route in self.all)
                self.all.append(Route(self, f"{name} ({twins + 1})" if twins else name, address, key))
        self.outage: Alert | None = None
        self.alerts = Topic(around.alerts, options.subject, options.advises)
        self.balance = Balance(options, self.metrics, self.alerts)
        self._alerting: Alert | None = None
        self._sticky: TTLCache[Hashable, Route] = TTLCache(_STICKY_TOPICS, _STICKY_SECONDS, time.monotonic)
        self._background = Background()
        for route in self.all:
            self._background.keep(route.watchdog.watch)
            if route.replicas:
                self._background.keep(partial(route.replicas.follow, route.watchdog))
        if around.serving:
            self._background.keep(partial(self.balance.watch, [route.endpoint for route in self.all]))

    @property
    def works(self) -> bool:
        """Whether calls are expected to succeed on some route."""
        return any(route.watchdog.works for route in self.all)

    @property
    def silent(self) -> bool:
        """Whether a probe has failed on every route, with no success since."""
        return not any(route.watchdog.works or route.watchdog.failing_since is None for route in self.all)

    @property
    def trouble(self) -> str:
        """The cause of the outage, and the remedy."""
        return self.all[0].trouble

    def pick(self, topic: Hashable) -> Route:
        """The least loaded route. A topic stays on its route, for the prefix cache, unless that is far busier."""
        if len(self.all) == 1:
            return self.all[0]
        usable = [route for route in self.all if route.watchdog.works]
        best = min(usable or self.all, key=lambda route: (bool(route.watchdog.outage), route.load))
        usual = self._sticky.get(topic)
        if usual and usual in usable and usual.load <= 2 * best.load + 2:
            return usual
        self._sticky[topic] = best
        return best

    def check_on(self, patience: float) -> None:
        """For a request that has waited so long. An address that is silent as long again loses its calls."""
        silent = [route for route in self.all if route.silence >= max(patience, _LEAST_SILENCE_SECONDS)]
        has_other = any(route.watchdog.works and route.silence < patience / 2 for route in self.all)
        for route in self.all:
            route.watchdog.check_on(patience / 2)
            if route in silent and has_other and route.watchdog.works:
                route.watchdog.give_up()
                route.limiter.time_out_all()

    def moved(self, route: Route) -> None:
        """Hears from a route's watchdog."""
        watchdog = route.watchdog
        if watchdog.outage or (not watchdog.works and self.works):
            route.limiter.drop_queued()
        outages = [other.watchdog.outage for other in self.all]
        before, self.outage = self.outage, outages[0] if all(outages) else None
        self.around.changes.notify()
        if self.alerts.is_muted:
            return
        self.metrics.outage.set(bool(self.outage))
        self.metrics.out_of_funds.set(self.outage is Alert.OUT_OF_FUNDS)
        if len(self.all) > 1:
            self._report_route(route)
        if self.outage:
            self._report_outage(self.outage, route)
        elif before:
            log.warning("The judge%s answered a probe, so scoring resumes.", self.alerts.aside)
        elif self._alerting and watchdog.state is State.HEALTHY:
            self.alerts.resolve(self._alerting)
            self._alerting = None

    def retire(self) -> None:
        """Resolves its alerts, and fires none from now on."""
        self.metrics.outage.set(0)
        self.metrics.out_of_funds.set(0)
        for alert in (*_CAUSES, Alert.BALANCE_LOW):
            self.around.alerts.resolve(alert, self.alerts.subject, "A reload has changed the judge.")
        for route in self.all:
            self._topic_of(route).resolve(Alert.ADDRESS_DOWN)
        self.alerts.is_muted = True

    def total(self, kind: str) -> float:
        """The sum of the limiters' `limit`, `active` or `queued`."""
        return float(sum(getattr(route.limiter, kind) for route in self.all))

    def describe(self) -> list[dict[str, Any]]:
        """For `/status`."""
        now = asyncio.get_running_loop().time()
        return [
            {"address": route.name, "state": route.watchdog.state, "outage": route.watchdog.outage}
            | {"limit": int(route.limiter.limit), "active": route.limiter.active, "queued": route.limiter.queued}
            | {"seconds_since_success": None if (at := route.watchdog.last_success) is None else round(now - at, 1)}
            for route in self.all
        ]

    async def close(self) -> None:
        """Stops probing, and closes the connections."""
        await self._background.stop()
        for route in self.all:
            await route.endpoint.close()

    def _topic_of(self, route: Route) -> Topic:
        return Topic(self.around.alerts, f"{self.options.name} at {route.name}")

    def _report_route(self, route: Route) -> None:
        about = self._topic_of(route)
        if route.watchdog.outage and not self.outage:
            about.fire(Alert.ADDRESS_DOWN, f"{route.trouble} Its other addresses and keys take the calls meanwhile.")
        elif route.watchdog.works:
            about.resolve(Alert.ADDRESS_DOWN)

    def _report_outage(self, outage: Alert, last: Route) -> None:
        if self._alerting and self._alerting is not outage:
            self.alerts.resolve(self._alerting)
        self._alerting = outage
        effect = "Rewards are zeroed, or held under on_outage=wait."
        if self.options.fallback:
            effect = f"The judge {self.options.fallback} takes over."
        elif self.options.advises:
            effect = "There is no second opinion meanwhile, and rewards go on."
        text = (
            f"{self.trouble}{first_hit(last.watchdog.first_hit)} {effect} It is taken back by itself when it answers."
        )
        replicas = self.all[0].replicas if outage is Alert.OUT_OF_FUNDS else None
        self.alerts.fire(outage, text, replicas.claim if replicas else None)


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
    """The limit falls on 429s, on a wave of timeouts, and when calls queue at the judge. Successes raise it again."""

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
            raise Fault(Kind.TIMEOUT) from None
        finally:
            if slot.timer:
                slot.timer.cancel()
            slot.timer = slot.limit = None
            self._slots.remove(slot)
            self._release()

    def throttled(self) -> None:
        """Call while holding a slot. A burst of 429s lowers the limit to the calls admitted, and no further."""
        self._cut(max(self.active - 1, 0.9 * self.limit))
        self._calm = 0

    def succeeded(self, slot: Slot) -> None:
        """Call while holding the slot."""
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
                turn.set_exception(Fault(Kind.DROPPED))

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
        if (
            seconds[0] <= aim
            or seconds[0] < 2 * min(seconds)
            or (span := recent[0].ended_at - recent[-1].ended_at) <= 0
        ):
            return
        with contextlib.suppress(statistics.StatisticsError):
            if statistics.correlation([success.position for success in recent], seconds) > _QUEUE_CORRELATION:
                self._cut(aim * (len(recent) - 1) / span)
                self._aim = aim

    def _cut(self, limit: float) -> None:
        self.limit = min(self.limit, max(1.0, limit))
        self._cut_at, self._cut_by_timeouts = self._loop.time(), False
