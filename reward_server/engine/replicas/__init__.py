"""Servers that have one config and one Redis act as one server.

The `roster` says who they are, and the `post` carries their `letters`. A group that is sent in pieces has one owner.
The replica that a piece reaches `relay`s it to that `host`, which keeps at a `desk` what its successor would need.
"""

import asyncio
from typing import TYPE_CHECKING

from reward_server.common.tasks import Background
from reward_server.engine.replicas.host import Host
from reward_server.engine.replicas.post import Post
from reward_server.engine.replicas.relay import Relay
from reward_server.engine.replicas.roster import TICK_SECONDS, Roster
from reward_server.engine.replicas.tables import Tables
from reward_server.state.breaker import CircuitBreaker

if TYPE_CHECKING:
    from reward_server.engine.runtime import Runtime


class Replicas:
    """This process's part in that."""

    def __init__(self, runtime: "Runtime", breaker: CircuitBreaker) -> None:
        self._runtime, self._background = runtime, Background()
        self.roster = Roster(breaker, runtime.config.signature)
        self._tables = Tables(breaker, self.roster, self._background)
        self._post = Post(breaker, self.roster, self._background)
        self.relay = Relay(runtime.pipeline, self.roster, self._tables, self._post)
        self._host = Host(runtime, self.roster, self._tables, self._post, self._background)
        runtime.groups.elsewhere = self._elsewhere

    async def join(self) -> None:
        await self.roster.beat()
        for loop in (self._post.read, self._beat, self._tick, self._look_over):
            self._background.keep(loop)

    async def leave(self) -> None:
        """Saves what the next owners need, and spares the others the wait for its lease to end."""
        await asyncio.gather(self._host.look_over(None), self._post.flush())
        await self._background.stop()
        if self.roster.is_joined:
            self.roster.card.has_left = True
            await self.roster.beat()

    async def _beat(self) -> None:
        while True:
            await asyncio.sleep(TICK_SECONDS)
            self.roster.signature = self._runtime.config.signature
            await self.roster.beat()

    async def _tick(self) -> None:
        """It awaits no store, so that leases end on time while one hangs."""
        while True:
            await asyncio.sleep(TICK_SECONDS)
            for part in (self.roster, self.relay, self._host):
                part.tick()

    async def _look_over(self) -> None:
        while True:
            await asyncio.sleep(TICK_SECONDS)
            await self._host.look_over()

    def _elsewhere(self) -> str:
        if not self.roster.is_joined:
            return " Redis is down, so pieces that have reached other replicas cannot join."
        if len(self.roster.cards) > len(self.roster.others):
            return " Pieces that reach a server with another config cannot join, and /status shows one on this Redis."
        return ""
