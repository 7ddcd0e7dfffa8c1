"""Keeps a store that is down or hung from delaying anyone, and takes it back when it returns."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from typing import TypeVar

from reward_server.common.tasks import Background
from reward_server.judges.cache.stores import Store
from reward_server.telemetry.alerts import Alert, Alerts

T = TypeVar("T")
_RECHECK_SECONDS = 0.5


class StoreError(Exception):
    """The store failed just now, or is known to be down."""


class Breaker:
    def __init__(self, store: Store, alerts: Alerts) -> None:
        self.store, self._alerts = store, alerts
        self.available = asyncio.Event()
        self.available.set()
        self._background = Background()

    async def run(self, work: Callable[[], Awaitable[T]]) -> T:
        if not self.available.is_set():
            raise StoreError
        try:
            return await self._in_time(work)
        except StoreError as error:
            if self.available.is_set():
                self.available.clear()
                text = f"{self.store.name} is failing ({error}). Scoring goes on from the in-process cache. "
                self._alerts.fire(Alert.CACHE_UNAVAILABLE, text + "Bring it back, and it is picked up by itself.")
                self._background.start(self._wait_for_return())
            raise

    async def check(self) -> None:
        """A write, since a store that is full or read-only still answers a ping."""
        await self._in_time(lambda: self.store.put_many({"health": "1"}, 60))

    async def close(self) -> None:
        await self._background.stop()
        with contextlib.suppress(StoreError):
            await self._in_time(self.store.close)

    async def _in_time(self, work: Callable[[], Awaitable[T]]) -> T:
        errors: tuple[type[Exception], ...] = (TimeoutError, *self.store.errors)
        try:
            async with asyncio.timeout(self.store.patience):
                return await work()
        except errors as error:
            raise StoreError(type(error).__name__) from None

    async def _wait_for_return(self) -> None:
        while not self.available.is_set():
            await asyncio.sleep(_RECHECK_SECONDS)
            with contextlib.suppress(StoreError):
                await self.check()
                self.available.set()
        self._alerts.resolve(Alert.CACHE_UNAVAILABLE)
