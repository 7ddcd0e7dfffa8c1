"""What a request form consists of."""

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from typing import Any

from reward_server.core.fields import unwrap_json
from reward_server.engine.pipeline import Batch

Body = dict[str, Any]
EXAMPLE_ANSWER = "<Result>\n- Target Module: Beam width\n- Target Module: Copy gate\n</Result>"
EXAMPLE_REFERENCE = {"paper_context": "We add a copy gate.", "focuses": ["Beam width", "Copy gate", "Coverage loss"]}


@dataclass(frozen=True)
class Form:
    """A body is of this form if it has all the keys of one of `marks`."""

    name: str
    marks: tuple[set[str], ...]
    deadline_s: float
    rows: Callable[[Body], tuple[int, Iterable[Any]]]
    reply: Callable[[Batch, str], Awaitable[bytes]]
    request_schema: dict[str, Any]
    reply_schema: dict[str, Any]
    example: Body


def labelled_row(response: Any, label: Any) -> Body:
    """A row from a trainer's label: an object with a rollout's fields, a JSON string of one, or bare markup."""
    fields = unwrap_json(label)
    return (fields if isinstance(fields, dict) else {"ground_truth": label}) | {"response": response}
