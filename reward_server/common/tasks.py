"""Sharing the event loop."""

import asyncio
import heapq
import itertools
import logging
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, Generic, TypeVar

log = logging.getLogger(__name__)
SLICE_SECONDS = 0.004
_RESTART_SECONDS = 1.0
T = TypeVar("T")


async def paced(items: Iterable[T]) -> AsyncIterator[T]:
    """Iterates, letting other requests run every few milliseconds."""
    pause_at = time.perf_counter() + SLICE_SECONDS
    for item in items:
        yield item
        if time.perf_counter() > pause_at:
            await asyncio.sleep(0)
            pause_at = time.perf_counter() + SLICE_SECONDS


async def wait_for(event: asyncio.Event, seconds: float | None) -> bool:
    """Whether the event was set in time."""
    try:
        async with asyncio.timeout(seconds):
            return await event.wait()
    except TimeoutError:
        return event.is_set()


class Changes:
    """Wakes all who wait whenever something changes. They look for themselves at what it was."""

    def __init__(self) -> None:
        self._waiting: dict[asyncio.Future[None], None] = {}

    def notify(self) -> None:
        for woken in self._waiting:
            wake(woken)

    async def wait(self, seconds: float | None = None, woken: asyncio.Future[None] | None = None) -> None:
        """Until the next change or the end of the time. A caller that gives `woken` can also `wake` that."""
        loop = asyncio.get_running_loop()
        woken = woken or loop.create_future()
        timer = None if seconds is None else loop.call_later(seconds, wake, woken)
        self._waiting[woken] = None
        try:
            await woken
        finally:
            del self._waiting[woken]
            if timer:
                timer.cancel()


def wake(woken: asyncio.Future[None]) -> None:
    """Ends a wait, unless it has ended."""
    if not woken.done():
        woken.set_result(None)


class Background:
    """Owns tasks that nobody awaits, so that they are neither collected early nor fail unseen."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[None]] = set()

    def start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Runs work that ends by itself."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._finished)
        return task

    def keep(self, loop: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Runs an endless loop, and starts it again if it fails: others may be waiting on it."""

        async def run() -> None:
            while True:
                try:
                    return await loop()
                except Exception:
                    log.exception("A background task failed, and starts again. This is a bug.")
                    await asyncio.sleep(_RESTART_SECONDS)

        self.start(run())

    async def stop(self) -> None:
        """Cancels them all, and waits for their ends."""
        # Libraries can swallow a cancellation that coincides with their own timeout.
        while self._tasks:
            for task in self._tasks:
                task.cancel()
            await asyncio.wait(self._tasks, timeout=0.2)

    def _finished(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and task.exception():
            log.error("A background task failed", exc_info=task.exception())


class PriorityGate:
    """Lets a few tasks go on in each pass of the event loop, the highest rank first."""

    def __init__(self, per_pass: int) -> None:
        self._per_pass, self._order = per_pass, itertools.count()
        self._waiting: list[tuple[int, int, asyncio.Future[None]]] = []

    async def wait(self, rank: int) -> None:
        """Waits for this task's turn, which takes one pass if no others are waiting."""
        loop = asyncio.get_running_loop()
        if not self._waiting:
            loop.call_soon(self._release)
        heapq.heappush(self._waiting, (-rank, next(self._order), turn := loop.create_future()))
        await turn

    def _release(self) -> None:
        for _ in range(min(self._per_pass, len(self._waiting))):
            if not (turn := heapq.heappop(self._waiting)[2]).done():
                turn.set_result(None)
        if self._waiting:
            asyncio.get_running_loop().call_soon(self._release)


class Blame(IntEnum):
    """SUSPECT: the call hangs while later ones are answered. INPUT: nine in ten of the other recent ones were."""

    NONE = 0
    SUSPECT = 1
    INPUT = 2


@dataclass(slots=True, eq=False)
class Flight(Generic[T]):
    """Work under way. Callers must wait on its task without cancelling it. `blame` is the work's to set."""

    deadline: float
    task: asyncio.Task[T] = field(init=False)
    timer: asyncio.TimerHandle | None = None
    blame: Callable[[], Blame] = lambda: Blame.NONE
    # Whose budget pays for it.
    payer: object = None


class SingleFlight(Generic[T]):
    """Runs equal work once, however many ask for it. Deadlines are on the event loop's clock."""

    def __init__(self) -> None:
        self._flights: dict[str, Flight[T]] = {}
        self._loop = asyncio.get_running_loop()

    def __len__(self) -> int:
        return len(self._flights)

    def join(self, key: str, deadline: float) -> Flight[T] | None:
        """The work under way for a key, which then goes on until this deadline too."""
        flight = self._flights.get(key)
        if not flight or flight.task.done():
            return None
        flight.deadline = max(flight.deadline, deadline)
        return flight

    def start(self, key: str, deadline: float, work: Callable[[Flight[T]], Coroutine[Any, Any, T]]) -> Flight[T]:
        flight = self._flights[key] = Flight(deadline)
        flight.task = self._loop.create_task(work(flight))
        self._watch(key, flight)
        flight.task.add_done_callback(lambda _: self._land(key, flight))
        return flight

    async def stop(self) -> None:
        if tasks := [flight.task for flight in self._flights.values()]:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks, timeout=1)

    def _watch(self, key: str, flight: Flight[T]) -> None:
        flight.timer = self._loop.call_at(flight.deadline, self._expire, key, flight, flight.deadline)

    def _expire(self, key: str, flight: Flight[T], due: float) -> None:
        if flight.deadline > due:
            self._watch(key, flight)
        else:
            flight.task.cancel()
            self._land(key, flight)

    def _land(self, key: str, flight: Flight[T]) -> None:
        if flight.timer:
            flight.timer.cancel()
            flight.timer = None
        if self._flights.get(key) is flight:
            del self._flights[key]
