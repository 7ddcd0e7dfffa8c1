"""The store's tables as replicas use them: many small updates, sent together."""

import asyncio

from reward_server.common.tasks import Background
from reward_server.engine.groups import KEPT_SECONDS
from reward_server.engine.replicas.roster import Roster
from reward_server.state.breaker import CircuitBreaker, StoreError
from reward_server.state.stores import Update

_PER_TRIP = 256
_OWNER, _ENTRY = "owner", "entry"
Fields = dict[str, bytes]


class Tables:
    """Makes updates in the order in which they were asked for."""

    def __init__(self, breaker: CircuitBreaker, roster: Roster, background: Background) -> None:
        self._breaker, self._roster, self._background = breaker, roster, background
        self._due: list[tuple[str, Update, asyncio.Future[Fields | None]]] = []
        self._writer: asyncio.Task[None] | None = None

    async def update(self, name: str, update: Update) -> Fields | None:
        """The table's fields after the update, or None if the store is down."""
        if not self._roster.is_joined:
            return None
        self._due.append((name, update, found := asyncio.Future[Fields | None]()))
        if not self._writer or self._writer.done():
            self._writer = self._background.start(self._write())
        return await found

    async def owner(self, claim: str, renews: bool = False) -> str:
        """The replica that gathers these groups: the first to ask, while it lives. With no store, it is this one."""
        name, expected = _table(self._roster.signature, claim), self._roster.name.encode() if renews else b""
        first = await self._owner_before_reload(claim) or self._roster.name
        while found := await self.update(name, Update({_OWNER: first}, KEPT_SECONDS, _OWNER, expected)):
            if self._roster.is_alive((expected := found[_OWNER]).decode()):
                return expected.decode()
            first = self._roster.name
        return await self.owner(claim) if expected and found is not None else self._roster.name

    async def has_owner(self, claim: str) -> bool:
        """With no store, they may have."""
        return await self.update(_table(self._roster.signature, claim), Update({})) != {}

    async def first_entry(self, key: str, entry: str, seconds: float) -> bytes | None:
        """Offers a cache entry, and gives the one that a replica has offered first. None if there is no telling."""
        if not self._roster.others:
            return None
        offer = Update({_ENTRY: entry}, min(seconds, KEPT_SECONDS), _ENTRY, renews=False)
        return (await self.update(f"first:{key}", offer) or {}).get(_ENTRY)

    async def _owner_before_reload(self, claim: str) -> str | None:
        """It stays the owner, as it may be ranking the group."""
        if len(signatures := self._roster.card.signatures) < 2:
            return None
        owner = (await self.update(_table(signatures[-2], claim), Update({})) or {}).get(_OWNER, b"").decode()
        return owner if owner in self._roster.others else None

    async def _write(self) -> None:
        while self._due:
            trip, self._due = self._due[:_PER_TRIP], self._due[_PER_TRIP:]
            try:
                tables: list[Fields | None] = [*await self._breaker.tables([one[:2] for one in trip])]
            except StoreError:
                tables = [None] * len(trip)
            for (_, _, found), fields in zip(trip, tables, strict=True):
                if not found.done():
                    found.set_result(fields)


def _table(signature: str, claim: str) -> str:
    return f"owner:{signature}:{claim}"
