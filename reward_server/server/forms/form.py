"""What a request form consists of."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

from reward_server.core.fields import is_empty, unwrap_json
from reward_server.engine.job import Batch

Body = dict[str, Any]


@dataclass(frozen=True)
class Form:
    """A body is of this form if it has all the keys of one of `marks`. `retries`: its trainer sends again on a 503.

    A row may be a function that gives the row, where finding it takes time.
    With `echoes`, the reply also has the body's keys.
    """

    name: str
    marks: tuple[set[str], ...]
    deadline_s: float
    rows: Callable[[Body], list[Any]]
    reply: Callable[[Batch], Awaitable[bytes]]
    request: type[BaseModel]
    reply_type: Any
    example: Body
    retries: bool = False
    echoes: bool = False


def labelled_row(response: Any, label: Any, prompt: Any) -> Body:
    """A row from a trainer's label: an object with a rollout's fields, a JSON string of one, or a bare reference."""
    fields = unwrap_json(label)
    row = (fields if isinstance(fields, dict) else {"ground_truth": label}) | {"response": response}
    return row if is_empty(prompt) else row | {"prompt": prompt}
