"""Keeps a store that is down or hung from delaying anyone, and takes it back when it returns."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import TypeVar, cast

from reward_server.common.tasks import Background
from reward_server.state.stores import RemoteStore, Store, Update
from reward_server.telemetry.alerts import Alert, Alerts

T = TypeVar("T")
_RECHECK_SECONDS = 0.5
_POP_SECONDS, _LOOP_PATIENCE = 1, 5.0


class StoreError(Exception):
    """The store failed just now, or is known to be down."""


class CircuitBreaker:
    """A store's operations, which raise StoreError, and do so at once while the store is known to fail.

    Reads and writes are guarded apart, since a store that is full or read-only can still be read.
    """

    def __init__(self, store: Store, alerts: Alerts) -> None:
        self.store, self._alerts = store, alerts
        self._readable = True
        self.available = asyncio.Event()
        self.available.set()
        self._background = Background()

    async def get_many(self, keys: Sequence[str]) -> list[bytes | None]:
        return await self._guarded(lambda: self.store.get_many(keys), writes=False)

    async def put_many(self, values: Mapping[str, str], seconds: float) -> None:
        await self._guarded(lambda: self.store.put_many(values, seconds), writes=True)

    async def table(self, name: str, update: Update | None = None) -> dict[str, bytes]:
        """All the fields of a table, after the update if there is one."""
        return await self._guarded(lambda: self.store.table(name, update), writes=bool(update))

    async def tables(self, updates: Sequence[tuple[str, Update]]) -> list[dict[str, bytes]]:
        return await self._guarded(lambda: self._remote.tables(updates), writes=True)

    async def push(self, items: Mapping[str, bytes], seconds: float) -> None:
        await self._guarded(lambda: self._remote.push(items, seconds), writes=True)

    async def pop_all(self, queue: str) -> list[bytes]:
        """Waits a moment for the first item. It is always under way, so it must not take a busy loop for a failure."""
        await self.available.wait()
        return await self._in_time(lambda: self._remote.pop_all(queue, _POP_SECONDS), _LOOP_PATIENCE)

    async def beat(self, name: str, update: Update) -> dict[str, bytes]:
        """As `table`, for a heartbeat. Like `pop_all`, it fails without opening the circuit."""
        if not self.available.is_set():
            raise StoreError
        return await self._in_time(lambda: self.store.table(name, update), _LOOP_PATIENCE)

    async def check(self) -> None:
        """Tries a write, since a store that is full or read-only still answers a ping."""
        await self._in_time(lambda: self.store.put_many({"health": "1"}, 60))

    async def close(self) -> None:
        await self._background.stop()
        with contextlib.suppress(StoreError):
            await self._in_time(self.store.close)

    @property
    def _remote(self) -> RemoteStore:
        assert self.store.is_remote
        return cast(RemoteStore, self.store)

    async def _guarded(self, work: Callable[[], Awaitable[T]], writes: bool) -> T:
        if not (self.available.is_set() if writes else self._readable):
            raise StoreError
        try:
            return await self._in_time(work)
        except StoreError as error:
            self._readable &= writes
            if self.available.is_set():
                self.available.clear()
                text = f"{self.store.name} is failing ({error}). Scoring goes on from the in-process cache. "
                self._alerts.fire(Alert.CACHE_UNAVAILABLE, text + "Bring it back, and it is picked up by itself.")
                self._background.start(self._wait_for_return())
            raise

    async def _in_time(self, work: Callable[[], Awaitable[T]], seconds: float | None = None) -> T:
        try:
            async with asyncio.timeout(seconds or self.store.patience):
                return await work()
        except Exception as error:  # Whatever a store's library raises, scoring must go on.
            raise StoreError(type(error).__name__) from None

    async def _wait_for_return(self) -> None:
        while not self.available.is_set():
            await asyncio.sleep(_RECHECK_SECONDS)
            with contextlib.suppress(StoreError):
                await self._in_time(lambda: self.store.get_many(["health"]))
                self._readable = True
                await self.check()
                self.available.set()
        self._alerts.resolve(Alert.CACHE_UNAVAILABLE)
