"""One reload reaches all replicas. Each reads its own files, so one whose files differ is left behind, and named."""

import asyncio
import uuid
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from reward_server.common.tasks import Background
from reward_server.core.types import Origin
from reward_server.engine.replicas.roster import Roster

if TYPE_CHECKING:
    from reward_server.engine.runtime import Runtime

_WAIT_SECONDS, _LOOK_SECONDS, _REMEMBERED = 10.0, 0.02, 32


class Reloads:
    """A reload stays on its replica's card, so that one which was out of touch still hears of it."""

    def __init__(
        self, runtime: "Runtime", roster: Roster, announce: Callable[[], Awaitable[None]], background: Background
    ) -> None:
        self._runtime, self._roster, self._announce, self._background = runtime, roster, announce, background
        self._seen = {""}
        runtime.snapshots.kept_elsewhere = self._kept_elsewhere

    async def lead(self) -> list[str]:
        """Has the others reload too. Returns the hosts of those that do not have this one's config in the end."""
        roster, own = self._roster, self._roster.card
        own.reload = token = uuid.uuid4().hex[:12]
        await self._announce()
        asked = {name for name, card in roster.cards.items() if card.signatures[-1] in own.signatures}
        for _ in range(round(_WAIT_SECONDS / _LOOK_SECONDS)):
            if not roster.is_joined or all(
                token in roster.cards[name].followed for name in asked & roster.cards.keys()
            ):
                break
            await asyncio.sleep(_LOOK_SECONDS)
        cards = [card for name, card in roster.cards.items() if name in asked]
        behind = [card.host for card in cards if token not in card.followed or card.signatures[-1] != roster.signature]
        return behind if roster.is_joined else ["any that Redis cannot reach, until it is back"]

    def follow(self) -> None:
        """Reloads for each new reload of a process that has, or once had, this one's config."""
        for card in self._roster.cards.values():
            if card.reload not in self._seen and self._roster.signature in card.signatures:
                self._background.start(self._follow(card.reload))
            self._seen.add(card.reload)

    async def _follow(self, token: str) -> None:
        await self._runtime.reload_or_alert(alone=True)
        self._roster.card.followed = [*self._roster.card.followed[-_REMEMBERED:], token]
        await self._announce()

    def _kept_elsewhere(self, origin: Origin) -> set[str]:
        return {signature for card in self._roster.cards.values() for step, signature in card.steps if step == origin}
