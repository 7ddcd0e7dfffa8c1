"""Work shared by all who ask for it. It outlives any one caller, and ends at the last one's deadline."""

import asyncio
from collections.abc import Coroutine
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

T = TypeVar("T")


@dataclass(slots=True)
class _Flight(Generic[T]):
    task: asyncio.Task[T]
    deadline: float
    timer: asyncio.TimerHandle | None = None


class Flights(Generic[T]):
    """Deadlines are on the event loop's clock. Callers must wait on a task without cancelling it."""

    def __init__(self) -> None:
        self._flights: dict[str, _Flight[T]] = {}
        self._loop = asyncio.get_running_loop()

    def join(self, key: str, deadline: float) -> asyncio.Task[T] | None:
        flight = self._flights.get(key)
        if not flight or flight.task.done():
            return None
        flight.deadline = max(flight.deadline, deadline)
        return flight.task

    def start(self, key: str, deadline: float, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = self._loop.create_task(work)
        flight = self._flights[key] = _Flight(task, deadline)
        self._watch(key, flight)
        task.add_done_callback(lambda _: self._land(key, flight))
        return task

    async def stop(self) -> None:
        if tasks := [flight.task for flight in self._flights.values()]:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks, timeout=1)

    def _watch(self, key: str, flight: _Flight[T]) -> None:
        flight.timer = self._loop.call_at(flight.deadline, self._expire, key, flight, flight.deadline)

    def _expire(self, key: str, flight: _Flight[T], due: float) -> None:
        if flight.deadline > due:
            self._watch(key, flight)
        else:
            flight.task.cancel()
            self._land(key, flight)

    def _land(self, key: str, flight: _Flight[T]) -> None:
        if flight.timer:
            flight.timer.cancel()
        if self._flights.get(key) is flight:
            del self._flights[key]
