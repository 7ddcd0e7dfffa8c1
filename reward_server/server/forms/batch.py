"""The batch form: `{"rollouts": […]}` in, a reward and its explanation per rollout out."""

from dataclasses import replace
from typing import Any

from reward_server.client import Reply
from reward_server.common.encoding import json_bytes
from reward_server.common.errors import quoted, suggestion
from reward_server.common.tasks import paced
from reward_server.core.fields import kind_of
from reward_server.engine.job import Batch
from reward_server.rewards import default_tasks
from reward_server.server.errors import bad_field
from reward_server.server.forms.form import Body, Form
from reward_server.server.wire import BatchRequest

_KEYS = tuple(BatchRequest.model_fields)
_RESULTS_AT_ONCE = 512


def _rows(body: Body) -> list[Any]:
    for key in body:
        if key not in _KEYS:
            raise bad_field(f"The key {quoted(key)} is not one of {', '.join(_KEYS)}{suggestion(key, _KEYS)}")
    if not isinstance(rows := body["rollouts"], list):
        raise bad_field(f"`rollouts` is {kind_of(rows)}; send a list of objects.")
    return rows


async def _reply(batch: Batch) -> bytes:
    reply = batch.reply()
    if len(reply.results) <= _RESULTS_AT_ONCE:
        return json_bytes(reply)
    # Spliced for speed: encoding a large batch at once would stall every other request.
    results = [json_bytes(result) async for result in paced(reply.results)]
    return json_bytes(replace(reply, results=[])).removesuffix(b"[]}") + b"[%s]}" % b",".join(results)


FORM = Form(
    name="batch",
    marks=({"rollouts"},),
    deadline_s=1800,
    rows=_rows,
    reply=_reply,
    request=BatchRequest,
    reply_type=Reply,
    example={
        "run": "first-try",
        "step": 1,
        "rollouts": [{"id": "a", "response": default_tasks.EXAMPLE.response, **default_tasks.EXAMPLE.label}],
    },
)
