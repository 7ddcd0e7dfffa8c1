"""What the client returns and raises."""

from dataclasses import dataclass
from typing import Any, Literal, TypeVar

T = TypeVar("T")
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

    def build(kind: type[T], row: Any, **parts: Any) -> T:
        return kind(**{name: row[name] for name in kind.__annotations__} | parts)

    results = [build(Result, row, items=[build(Item, item) for item in row["items"]]) for row in data["results"]]
    return build(Reply, data, results=results)
