"""What replicas write to each other. Any letter may be lost or come twice."""

import dataclasses
import json
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from reward_server.core.faults import Failure
from reward_server.core.types import Origin, Result, Unusable
from reward_server.telemetry.alerts import Alert


@dataclass(frozen=True)
class Piece:
    """A request's rows that belong to one prompt, for the replica that gathers it. A valid row is its JSON text.

    `claim` names the groups that must have one owner, and `desk` this prompt's.
    """

    ticket: str
    claim: str
    desk: str
    rows: list[str | Unusable]
    origin: Origin
    profile: str | None
    group_size: int
    waits: bool
    key: str | None
    span: float
    seconds_left: float


@dataclass(frozen=True)
class PieceResults:
    """A piece's results, with what a `Batch` says beside them."""

    ticket: str
    results: list[tuple[Result, Failure | None]]
    model: str
    outage: Alert | None
    late: bool


@dataclass(frozen=True)
class Refused:
    """A piece raised an exception of this class."""

    ticket: str
    error: str
    text: str


@dataclass(frozen=True)
class Moved:
    """A piece is not held here, and must be sent to its owner again."""

    ticket: str


class Ending(StrEnum):
    """What a piece's caller got: its results, an outage's zeros, or nothing. Of an absent replica's, nobody knows."""

    GIVEN = "given"
    ZEROED = "zeroed"
    DROPPED = "dropped"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class Done:
    """The request that a piece was part of has ended."""

    ticket: str
    ending: Ending


@dataclass(frozen=True)
class Waiting:
    """Renews the leases of a sender's pieces at each tick. Of each, it says whether the answer is still awaited."""

    tickets: dict[str, bool]


@dataclass(frozen=True)
class Ping:
    """Asks for itself back, behind all letters that were written before."""

    token: str
    is_echo: bool = False


@dataclass(frozen=True)
class Knock:
    """Says that the sender's card has news, which should not wait for the next heartbeat."""


def to_json(value: Any) -> str:
    """One line of ASCII, in which a lone surrogate survives."""
    return json.dumps(value, separators=(",", ":"), default=_fields_of)


def _fields_of(value: Any) -> dict[str, Any]:
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
