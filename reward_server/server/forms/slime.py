"""slime's `--rm-type remote_rm`: one rollout in, a bare number out."""

from typing import Any

from reward_server.common.encoding import json_bytes
from reward_server.engine.job import Batch
from reward_server.rewards import default_tasks
from reward_server.server.forms.form import Body, Form, labelled_row
from reward_server.server.wire import SlimeRequest


def _rows(body: Body) -> list[Any]:
    return [labelled_row(body["response"], body["label"], body.get("prompt"))]


async def _reply(batch: Batch) -> bytes:
    return json_bytes(batch.outcomes[0].result.reward)


FORM = Form(
    name="slime",
    marks=({"response", "label"},),
    deadline_s=110,
    rows=_rows,
    reply=_reply,
    request=SlimeRequest,
    reply_type=float,
    example={
        "prompt": default_tasks.EXAMPLE.prompt,
        "response": default_tasks.EXAMPLE.response,
        "label": default_tasks.EXAMPLE.label,
    },
    retries=True,
)
