"""What the client returns and raises."""

from dataclasses import dataclass, fields
from typing import Any, Literal

OnOutage = Literal["zero", "wait", "raise"]


class RewardServerError(RuntimeError):
    """The server refused the request, or stayed out of reach."""


class JudgeOutageError(RewardServerError):
    """The batch was zeroed, and `on_outage` is "raise"."""


@dataclass(frozen=True, kw_only=True)
class Item:
    """A focus with the 1-based position of its bullet, or a criterion."""

    text: str
    weight: float
    grade: float
    bullet: int | None
    reason: str


@dataclass(frozen=True, kw_only=True)
class Result:
    id: str | int | None
    group: str | int | None
    status: str
    reason: str
    detail: str | None
    reward: float
    profile: str | None
    prompt: str | None
    metrics: dict[str, float]
    items: list[Item]


@dataclass(frozen=True, kw_only=True)
class Reply:
    status: str
    reason: str | None
    judge: str
    rewards: list[float]
    results: list[Result]


def read_reply(data: Any) -> Reply:
    """Keys that a later server adds are left out."""

    def known(kind: type[Any], row: Any) -> dict[str, Any]:
        return {field.name: row[field.name] for field in fields(kind)}

    results = [
        Result(**known(Result, row) | {"items": [Item(**known(Item, item)) for item in row["items"]]})
        for row in data["results"]
    ]
    return Reply(**known(Reply, data) | {"results": results})
