"""What the process holds at once, and the end of its requests when it stops."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable
from dataclasses import dataclass

from reward_server.server.errors import try_again
from reward_server.settings import Settings


class CallerLeft(Exception):
    """The caller hung up, so its request was ended. The judge calls that it began go on."""


@dataclass
class Ticket:
    """One request's share."""

    admission: "Admission"
    cutoff: asyncio.Timeout
    bytes: int = 0
    rollouts: int = 0
    hang_up: "asyncio.Future[object] | None" = None

    def end_with(self, hang_up: Awaitable[object]) -> None:
        """Ends the request when its caller hangs up."""
        self.hang_up = asyncio.ensure_future(hang_up)
        self.hang_up.add_done_callback(lambda _: self.admission.end(self.cutoff, 0))

    def reserve(self, size: int = 0, rollouts: int = 0) -> None:
        """Raises RequestError if the server is full."""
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
    """Counts the bytes and rollouts of the requests under way."""

    def __init__(self, limits: Settings) -> None:
        self.limits = limits
        self.bytes = self.rollouts = 0
        self._closes_at: float | None = None
        self._under_way: set[asyncio.Timeout] = set()

    @contextlib.asynccontextmanager
    async def ticket(self) -> AsyncIterator[Ticket]:
        """Holds a request's share while it runs. Raises CallerLeft or RequestError if it is ended early."""
        ticket = Ticket(self, cutoff := asyncio.timeout_at(self._closes_at))
        try:
            async with cutoff:
                self._under_way.add(cutoff)
                yield ticket
        except TimeoutError:
            if ticket.hang_up and ticket.hang_up.done():
                raise CallerLeft from None
            raise try_again("stopping", "The server is stopping. Send the request again.") from None
        finally:
            self._under_way.discard(cutoff)
            if ticket.hang_up:
                ticket.hang_up.cancel()
            self.bytes -= ticket.bytes
            self.rollouts -= ticket.rollouts

    def close_in(self, seconds: float) -> None:
        """Gives every request, present and to come, this long."""
        self._closes_at = asyncio.get_running_loop().time() + seconds
        for cutoff in self._under_way:
            self.end(cutoff, seconds)

    def end(self, cutoff: asyncio.Timeout, seconds: float) -> None:
        """Ends one request after so long, if it is still running."""
        if cutoff in self._under_way and not cutoff.expired():
            cutoff.reschedule(asyncio.get_running_loop().time() + seconds)
