"""What the process holds at once, and the end of its requests when it stops."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass

from reward_server.server.errors import try_again
from reward_server.settings import Limits


@dataclass
class Ticket:
    """One request's share."""

    admission: "Admission"
    bytes: int = 0
    rollouts: int = 0

    def reserve(self, size: int = 0, rollouts: int = 0) -> None:
        held, limits = self.admission, self.admission.limits
        # A request on its own is bound by the limits per request. A 503 would have it retry for ever.
        if size and held.bytes > self.bytes and held.bytes + size > limits.reward_max_held_bytes:
            raise try_again("busy", "The server holds too many bytes. Try again, or raise REWARD_MAX_HELD_BYTES.")
        if rollouts and held.rollouts and held.rollouts + rollouts > limits.reward_max_held_rollouts:
            raise try_again("busy", "The server holds too many rollouts. Try again, or raise REWARD_MAX_HELD_ROLLOUTS.")
        self.bytes += size
        self.rollouts += rollouts
        held.bytes += size
        held.rollouts += rollouts


class Admission:
    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.bytes = self.rollouts = 0
        self._closes_at: float | None = None
        self._under_way: set[asyncio.Timeout] = set()

    @contextlib.asynccontextmanager
    async def ticket(self) -> AsyncIterator[Ticket]:
        ticket, cutoff = Ticket(self), asyncio.timeout_at(self._closes_at)
        try:
            async with cutoff:
                self._under_way.add(cutoff)
                yield ticket
        except TimeoutError:
            raise try_again("stopping", "The server is stopping. Send the request again.") from None
        finally:
            self._under_way.discard(cutoff)
            self.bytes -= ticket.bytes
            self.rollouts -= ticket.rollouts

    def close_in(self, seconds: float) -> None:
        self._closes_at = asyncio.get_running_loop().time() + seconds
        for cutoff in self._under_way:
            cutoff.reschedule(self._closes_at)
