"""Sharing the event loop."""

import asyncio
import heapq
import itertools
import logging
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable
from typing import Any, TypeVar

log = logging.getLogger(__name__)
T = TypeVar("T")
SLICE_SECONDS = 0.004
_RESTART_SECONDS = 1.0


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
        """Wakes them."""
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


class Turns:
    """Lets a few tasks go on in each pass of the event loop, the highest rank first."""

    def __init__(self, per_pass: int) -> None:
        self._per_pass, self._order = per_pass, itertools.count()
        self._waiting: list[tuple[int, int, asyncio.Future[None]]] = []

    async def wait(self, rank: int) -> None:
        """With no others waiting, this takes one pass."""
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
