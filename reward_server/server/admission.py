"""What the process holds at once, and the end of its requests when it stops."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable
from dataclasses import dataclass

from reward_server.server.wire import try_again
from reward_server.settings import Settings


class CallerLeft(Exception):
    """The caller hung up, so its request was ended. The judge calls that it began go on."""


@dataclass(eq=False)
class Permit:
    """One request's share of the bytes and rollouts that the server may hold."""

    admission: "Admission"
    cutoff: asyncio.Timeout
    may_be_piece: bool = False
    refusal: str = ""
    bytes: int = 0
    rollouts: int = 0
    hang_up: "asyncio.Future[object] | None" = None

    def end_with(self, hang_up: Awaitable[object]) -> None:
        """Ends the request when its caller hangs up."""
        self.hang_up = asyncio.ensure_future(hang_up)
        self.hang_up.add_done_callback(lambda _: self.admission.end(self.cutoff, 0))

    def reserve(self, size: int = 0, rollouts: int = 0) -> None:
        """Raises RequestError if the server is full, unless the request may yet turn out to be a piece."""
        held, limits = self.admission, self.admission.limits
        # A request on its own is bound by the limits per request. A 503 would have it retry for ever.
        if size and held.bytes > self.bytes and held.bytes + size > limits.reward_max_held_bytes:
            self.refusal = "The server holds too many bytes. Try again, or raise REWARD_MAX_HELD_BYTES."
        if rollouts and held.rollouts and held.rollouts + rollouts > limits.reward_max_held_rollouts:
            self.refusal = "The server holds too many rollouts. Try again, or raise REWARD_MAX_HELD_ROLLOUTS."
        if self.refusal:
            undecided = sum(permit.bytes for permit in held.undecided if permit is not self)
            if not self.may_be_piece or (undecided and undecided + self.bytes + size > limits.reward_max_held_bytes):
                self.admit(is_piece=False)
            held.undecided.add(self)
        self.bytes += size
        self.rollouts += rollouts
        held.bytes += size
        held.rollouts += rollouts

    def admit(self, is_piece: bool) -> None:
        """Refuses a request on a full server, unless it is a piece of a held group and can free the others."""
        self.admission.undecided.discard(self)
        if self.refusal and not is_piece:
            raise try_again("busy", self.refusal)


class Admission:
    """Counts the bytes and rollouts of the requests under way."""

    def __init__(self, limits: Settings) -> None:
        self.limits = limits
        self.bytes = self.rollouts = 0
        # Requests over a limit that are being read, to see whether they are pieces of held groups.
        self.undecided: set[Permit] = set()
        self._closes_at: float | None = None
        self._under_way: set[asyncio.Timeout] = set()

    @contextlib.asynccontextmanager
    async def permit(self, may_be_piece: bool = False) -> AsyncIterator[Permit]:
        """Holds a request's share while it runs. Raises CallerLeft or RequestError if it is ended early."""
        permit = Permit(self, cutoff := asyncio.timeout_at(self._closes_at), may_be_piece)
        try:
            async with cutoff:
                self._under_way.add(cutoff)
                yield permit
        except TimeoutError:
            if permit.hang_up and permit.hang_up.done():
                raise CallerLeft from None
            raise try_again("stopping", "The server is stopping. Send the request again.") from None
        finally:
            self._under_way.discard(cutoff)
            self.undecided.discard(permit)
            if permit.hang_up:
                permit.hang_up.cancel()
            self.bytes -= permit.bytes
            self.rollouts -= permit.rollouts

    def close_in(self, seconds: float) -> None:
        """Gives every request, present and to come, this long."""
        self._closes_at = asyncio.get_running_loop().time() + seconds
        for cutoff in self._under_way:
            self.end(cutoff, seconds)

    def end(self, cutoff: asyncio.Timeout, seconds: float) -> None:
        """Ends one request after so long, if it is still running."""
        if cutoff in self._under_way and not cutoff.expired():
            cutoff.reschedule(asyncio.get_running_loop().time() + seconds)
