"""The one fact that replicas share through Redis: that their account is out of funds."""

import asyncio
import contextlib
from collections.abc import Callable
from functools import partial

from reward_server.common.tasks import wait_for
from reward_server.core.types import digest
from reward_server.judges.cache.breaker import Breaker, StoreError
from reward_server.judges.cache.stores import RedisStore
from reward_server.judges.options import JudgeSettings

_POLL_SECONDS = 0.5
_SHORTEST_LIFE_SECONDS = 3.0


class Replicas:
    def __init__(self, settings: JudgeSettings, store: RedisStore, breaker: Breaker) -> None:
        self._store, self._breaker = store, breaker
        account = digest([(settings.judge_api_base or "").rstrip("/"), settings.judge_api_key])
        self._flag, self._reported = f"out_of_funds:{account}", f"out_of_funds_reported:{account}"
        # The flag outlives a missed probe, but not the replicas that renew it.
        self._life = max(3 * settings.judge_probe_interval, _SHORTEST_LIFE_SECONDS)
        self._news: bool | None = None
        self._has_news = asyncio.Event()

    def announce(self, out_of_funds: bool) -> None:
        self._news = out_of_funds
        self._has_news.set()

    async def claim(self, state: str) -> bool:
        """Whether no other replica has reported this state yet. In doubt, two reports beat none."""
        try:
            return (
                await self._breaker.write(partial(self._store.swap, self._reported, state, self._life))
                != state.encode()
            )
        except StoreError:
            return True

    async def follow(self, heard: Callable[[bool], None]) -> None:
        """Writes and reads take turns in this one loop, so a replica never reads back a flag that it has taken down."""
        was_raised = False
        while True:
            self._has_news.clear()
            with contextlib.suppress(StoreError):
                await self._breaker.write(self._publish)
                (raised,) = await self._breaker.read(partial(self._store.get_many, [self._flag]))
                if self._news is None and (raised or was_raised):
                    heard(bool(raised))
                was_raised = bool(raised)
            await wait_for(self._has_news, _POLL_SECONDS)

    async def _publish(self) -> None:
        news = self._news
        if news:
            await self._store.put_many({self._flag: "1"}, self._life)
            await self._store.renew(self._reported, self._life)
        elif news is not None:
            await self._store.delete(self._flag)
        if self._news == news:
            self._news = None
