"""Carries letters between replicas, through a queue for each in the store. They need no address of each other."""

import asyncio
import functools
import json
import uuid
from collections import defaultdict, deque
from collections.abc import Callable
from typing import Any, TypeVar

from pydantic import TypeAdapter

from reward_server.common.tasks import Background, paced, wait_for
from reward_server.engine.replicas.letters import Ping, to_json
from reward_server.engine.replicas.roster import LEASE_TICKS, TICK_SECONDS, Roster
from reward_server.state.breaker import CircuitBreaker, StoreError

T = TypeVar("T")
# One push must end well within the store's time limit.
_BYTES_PER_PUSH, _QUEUE_SECONDS = 4 << 20, 60.0
_adapter: Callable[[type], TypeAdapter[Any]] = functools.cache(TypeAdapter)


class Post:
    """The sender and reader of this process's letters.

    Letters to one replica arrive in order. Those that meet a store that is down are dropped.
    """

    def __init__(self, breaker: CircuitBreaker, roster: Roster, background: Background) -> None:
        self._breaker, self._roster, self._background = breaker, roster, background
        self._outbox: deque[tuple[str, bytes]] = deque()
        self._writer: asyncio.Task[None] | None = None
        self._readers: dict[str, tuple[TypeAdapter[Any], Callable[[str, Any], None]]] = {}
        self._pings: dict[str, asyncio.Event] = {}
        self.on(Ping, self._pinged)

    def on(self, kind: type[T], take: Callable[[str, T], None]) -> None:
        """Says who takes the letters of one kind, each with its sender's name."""
        self._readers[kind.__name__] = _adapter(kind), take

    def send(self, letter: object, *names: str) -> None:
        """A letter to this process itself is taken at once, and needs no store."""
        kind, own = type(letter).__name__, self._roster.name
        if own in names:
            self._readers[kind][1](own, letter)
        if (others := [name for name in names if name != own]) and self._roster.is_joined:
            line = to_json([own, kind, letter]).encode() + b"\n"
            self._outbox += ((name, line) for name in others)
            if not self._writer or self._writer.done():
                self._writer = self._background.start(self._write())

    async def ping(self, name: str) -> bool:
        """Whether a replica answers within a lease. If so, all that it had written before has been taken."""
        echo = self._pings[token := uuid.uuid4().hex] = asyncio.Event()
        try:
            self.send(Ping(token), name)
            return await wait_for(echo, LEASE_TICKS * TICK_SECONDS)
        finally:
            del self._pings[token]

    async def flush(self) -> None:
        if self._writer:
            await self._writer

    async def read(self) -> None:
        """Hands out letters for ever."""
        while True:
            try:
                items = await self._breaker.pop_all(_queue(self._roster.name))
            except StoreError:
                await asyncio.sleep(TICK_SECONDS)
                continue
            async for line in paced(line for item in items for line in item.splitlines()):
                sender, kind, letter = json.loads(line)
                adapter, take = self._readers[kind]
                take(sender, adapter.validate_python(letter))

    async def _write(self) -> None:
        while self._outbox:
            items, size = defaultdict[str, list[bytes]](list), 0
            while self._outbox and size < _BYTES_PER_PUSH:
                name, line = self._outbox.popleft()
                items[_queue(name)].append(line)
                size += len(line)
            try:
                await self._breaker.push({queue: b"".join(lines) for queue, lines in items.items()}, _QUEUE_SECONDS)
            except StoreError:
                self._outbox.clear()

    def _pinged(self, sender: str, ping: Ping) -> None:
        if not ping.is_echo:
            self.send(Ping(ping.token, is_echo=True), sender)
        elif ping.token in self._pings:
            self._pings[ping.token].set()


def _queue(name: str) -> str:
    return f"letters:{name}"
