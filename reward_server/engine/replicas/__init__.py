"""Servers that have one config and one Redis act as one server.

The `roster` says who they are, and the `post` carries their `letters`. A group that is sent in pieces has one owner.
The replica that a piece reaches `relay`s it to that `host`, which keeps at a `desk` what its successor would need.
`peers`, `drift` and `reloads` share the rest. No address is needed, and no setting.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TYPE_CHECKING

from reward_server.common.tasks import Background, wait_for
from reward_server.core.types import digest
from reward_server.engine.replicas.drift import SharedDrift
from reward_server.engine.replicas.host import Host
from reward_server.engine.replicas.letters import Knock
from reward_server.engine.replicas.peers import Peers
from reward_server.engine.replicas.post import Post
from reward_server.engine.replicas.relay import Relay
from reward_server.engine.replicas.reloads import Reloads
from reward_server.engine.replicas.roster import TICK_SECONDS, Roster
from reward_server.engine.replicas.tables import Tables
from reward_server.state.breaker import CircuitBreaker
from reward_server.state.stores import Update
from reward_server.telemetry.alerts import Notice

if TYPE_CHECKING:
    from reward_server.engine.runtime import Runtime

_GOODBYE_SECONDS, _ALERT_SECONDS = 1.0, 7 * 86_400


class Replicas:
    """The parts that make this process one replica among others."""

    def __init__(self, runtime: "Runtime", breaker: CircuitBreaker) -> None:
        self._runtime, self._background = runtime, Background()
        self.roster = Roster(breaker, runtime.config.signature)
        self._tables = Tables(breaker, self.roster, self._background)
        self._post = Post(breaker, self.roster, self._background)
        self.relay = Relay(runtime.pipeline, self.roster, self._tables, self._post)
        self._host = Host(runtime, self.roster, self._tables, self._post, self._background)
        self.drift = SharedDrift(runtime.watcher, self.roster, self._post)
        self.reloads = Reloads(runtime, self.roster, self._announce, self._background)
        self._knocked, self._beating = asyncio.Event(), asyncio.Lock()
        self._post.on(Knock, lambda *_: self._knocked.set())
        runtime.groups.elsewhere = self._elsewhere
        runtime.groups.listener = Peers(runtime.groups, runtime.shared.ranges, self.roster, self._post)
        runtime.alerts.is_news = self._is_news
        runtime.router.services.first_entry = self._tables.first_entry

    async def join(self) -> None:
        await self._announce()
        self._background.keep(self._post.read)
        self._background.keep(self._keep_beating)
        # Apart, so that leases end on time while a store hangs.
        for work in (self._tick, self._host.look_over, self.drift.exchange):
            self._background.keep(partial(_at_each_tick, work))

    async def leave(self) -> None:
        """Says goodbye, which spares the others the wait for its lease to end."""
        await asyncio.gather(self._host.close(), self.drift.exchange())
        self.roster.card.has_left = True
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_GOODBYE_SECONDS):
                await self._announce()
                await self._post.flush()
        await self._background.stop()
        self.roster.is_joined = False

    async def _announce(self) -> None:
        await self._beat()
        self._post.send(Knock(), *self.roster.cards)

    async def _beat(self) -> None:
        async with self._beating:
            self.roster.signature, self.roster.card.steps = (
                self._runtime.config.signature,
                self._runtime.snapshots.steps(),
            )
            await self.roster.beat()

    async def _keep_beating(self) -> None:
        while True:
            await wait_for(self._knocked, TICK_SECONDS)
            self._knocked.clear()
            await self._beat()
            self.reloads.follow()

    async def _tick(self) -> None:
        for part in (self.roster, self.relay, self._host):
            part.tick()

    async def _is_news(self, notice: Notice) -> bool:
        """The first replica to raise an alert reports it, and the last to resolve it. With no store, each does."""
        name = digest([self._runtime.config.settings.reward_alert_webhook_url, notice.alert, notice.subject])[:24]
        own = Update({self.roster.name: "1" if notice.state == "firing" else ""}, _ALERT_SECONDS)
        return not (await self._tables.update(f"alert:{name}", own) or {}).keys() & self.roster.others

    def _elsewhere(self) -> str:
        if not self.roster.is_joined:
            return " Redis is down, so pieces that have reached other replicas cannot join."
        if len(self.roster.cards) > len(self.roster.others):
            return " Pieces that reach a server with another config cannot join, and /status shows one on this Redis."
        if self.roster.has_lost_one:
            return " A replica has fallen silent. If it hangs, end it, so that its requests go to another."
        return ""


async def _at_each_tick(work: Callable[[], Awaitable[None]]) -> None:
    while True:
        await asyncio.sleep(TICK_SECONDS)
        await work()
