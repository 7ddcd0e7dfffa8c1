"""Work shared by all who ask for it. It outlives any one caller, and ends at the last one's deadline."""

import asyncio
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from reward_server.judges.health.hangs import Blame

T = TypeVar("T")


@dataclass(slots=True, eq=False)
class Flight(Generic[T]):
    """Work under way. Callers must wait on its task without cancelling it. `blame` is the work's to set."""

    deadline: float
    task: asyncio.Task[T] = field(init=False)
    timer: asyncio.TimerHandle | None = None
    blame: Callable[[], Blame] = lambda: Blame.NONE
    # Whose budget pays for it.
    payer: object = None


class Flights(Generic[T]):
    """Deadlines are on the event loop's clock."""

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
        """Begins new work."""
        flight = self._flights[key] = Flight(deadline)
        flight.task = self._loop.create_task(work(flight))
        self._watch(key, flight)
        flight.task.add_done_callback(lambda _: self._land(key, flight))
        return flight

    async def stop(self) -> None:
        """Cancels all work."""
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
