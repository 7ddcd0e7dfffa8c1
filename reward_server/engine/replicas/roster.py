"""Who the replicas are: each process writes its card to one table of the store twice a second, and reads the others."""

import contextlib
import socket
import uuid
from dataclasses import dataclass

from pydantic import BaseModel, Field, ValidationError

from reward_server.core.types import Origin
from reward_server.state.breaker import CircuitBreaker, StoreError
from reward_server.state.stores import Update

TICK_SECONDS = 0.5
# Silence is counted in this process's own ticks, so neither clocks that differ nor its own busy loop can end a lease.
LEASE_TICKS = 6
_FORGET_TICKS, _TABLE, _TABLE_SECONDS, _SIGNATURES = 120, "replicas", 600.0, 16


class Card(BaseModel):
    """What a process says of itself. `signatures` are those of its configs, and end with the one in effect.

    `reload` names the last reload that it was asked for, and `followed` those of others that it has dealt with.
    `steps` are the latest that it has seen, each with the signature of the config that it keeps.
    """

    format_version: int = 1
    host: str = Field(default_factory=socket.gethostname)
    beat: int = 0
    signatures: list[str] = Field(min_length=1)
    reload: str = ""
    followed: list[str] = Field(default_factory=list)
    steps: list[tuple[Origin, str]] = Field(default_factory=list)
    has_left: bool = False


@dataclass
class _Known:
    card: Card | None = None
    silent_ticks: int = 0

    @property
    def is_alive(self) -> bool:
        return self.silent_ticks < LEASE_TICKS and not (self.card and self.card.has_left)


class Roster:
    """The processes on this store. Those that are alive and have this one's signature are its replicas."""

    def __init__(self, breaker: CircuitBreaker, signature: str) -> None:
        self.name, self.card = uuid.uuid4().hex[:12], Card(signatures=[signature])
        # Whether the last heartbeat reached the store. Until one does, nothing is shared.
        self.is_joined = False
        self._breaker, self._known = breaker, dict[str, _Known]()

    @property
    def signature(self) -> str:
        return self.card.signatures[-1]

    @signature.setter
    def signature(self, new: str) -> None:
        self.card.signatures = [*(old for old in self.card.signatures[-_SIGNATURES:] if old != new), new]

    @property
    def cards(self) -> dict[str, Card]:
        """Those of all other living processes."""
        return {name: known.card for name, known in self._known.items() if known.card and known.is_alive}

    @property
    def others(self) -> list[str]:
        """The names of the other replicas."""
        return [name for name, card in self.cards.items() if card.signatures[-1] == self.signature]

    @property
    def has_lost_one(self) -> bool:
        """Whether a process has fallen silent in the last minute, with no goodbye."""
        return any(known.card and not (known.is_alive or known.card.has_left) for known in self._known.values())

    def describe(self) -> list[dict[str, object]]:
        """The other servers on this store, for `/status`."""
        return [{"host": card.host, "same_config": name in self.others} for name, card in self.cards.items()]

    def is_alive(self, name: str) -> bool:
        """A name that is new here may have joined since the last heartbeat, so it gets a lease."""
        return name == self.name or self._known.setdefault(name, _Known()).is_alive

    def tick(self) -> None:
        for known in self._known.values():
            known.silent_ticks += 1

    async def beat(self) -> None:
        """Writes this process's card, and reads the others. Those of the long dead are deleted."""
        self.card.beat += 1
        gone = [name for name, known in self._known.items() if known.silent_ticks > _FORGET_TICKS and self.is_joined]
        fields = dict.fromkeys(gone, "") | {self.name: self.card.model_dump_json()}
        try:
            found = await self._breaker.beat(_TABLE, Update(fields, _TABLE_SECONDS))
        except StoreError:
            was_joined, self.is_joined = self.is_joined, False
            if was_joined and self._known:
                with contextlib.suppress(StoreError):
                    # This one raises the alert, if it is really the store that fails.
                    await self._breaker.put_many({"health": "1"}, 60)
            return
        for name in gone:
            del self._known[name]
        for name in found.keys() - {self.name}:
            with contextlib.suppress(ValidationError):
                card, known = Card.model_validate_json(found[name]), self._known.setdefault(name, _Known())
                # After the store's own outage, the others need a moment to come back to it.
                if not (self.is_joined and known.card and known.card.beat == card.beat):
                    known.card, known.silent_ticks = card, 0
        self.is_joined = True
