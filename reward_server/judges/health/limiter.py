"""The limit on concurrent calls, which finds what a judge can take and shares it fairly."""

import asyncio
import contextlib
import itertools
import math
import statistics
from collections import deque
from collections.abc import AsyncIterator, Hashable
from dataclasses import dataclass
from typing import NamedTuple

from reward_server.core.faults import Fault, Kind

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
