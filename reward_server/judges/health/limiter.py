"""The limit on concurrent judge calls, which finds what the provider admits."""

import asyncio
from collections import deque

from reward_server.judges.faults import JudgeFault, Kind

_CALM_SUCCESSES = 20
_CAUTIOUS_STEP = 0.1


class Limiter:
    def __init__(self, ceiling: int) -> None:
        self._ceiling = ceiling
        self._calm = 0
        self._waiting: deque[asyncio.Future[None]] = deque()
        self.limit = float(ceiling)
        self.active = 0

    @property
    def queued(self) -> int:
        return len(self._waiting)

    async def __aenter__(self) -> None:
        turn = asyncio.get_running_loop().create_future()
        self._waiting.append(turn)
        self._admit()
        try:
            await turn
        except asyncio.CancelledError:
            if turn.done() and not turn.cancelled() and not turn.exception():
                await self.__aexit__()
            raise

    async def __aexit__(self, *_: object) -> None:
        self.active -= 1
        self._admit()

    def throttled(self) -> None:
        """Call while holding a slot. A burst of 429s lowers the limit to the calls admitted, and no further."""
        self.limit = min(self.limit, max(1.0, self.active - 1, 0.9 * self.limit))
        self._calm = 0

    def succeeded(self) -> None:
        self._calm += 1
        self.limit = min(self._ceiling, self.limit + (1 if self._calm > _CALM_SUCCESSES else _CAUTIOUS_STEP))

    def drop_queued(self) -> None:
        while self._waiting:
            if not (turn := self._waiting.popleft()).done():
                turn.set_exception(JudgeFault(Kind.DROPPED))

    def _admit(self) -> None:
        while self._waiting and self.active + 1 <= self.limit:
            if not (turn := self._waiting.popleft()).done():
                self.active += 1
                turn.set_result(None)
