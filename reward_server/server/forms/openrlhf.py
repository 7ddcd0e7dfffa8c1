"""OpenRLHF's `--reward.remote_url`: parallel lists in, parallel lists out."""

from functools import partial
from typing import Any

from reward_server import rewards
from reward_server.common.encoding import json_bytes
from reward_server.engine.job import Batch
from reward_server.rewards import default_tasks
from reward_server.server.errors import bad_field
from reward_server.server.forms.form import Body, Form
from reward_server.server.forms.prompt_tail import row_after_prompt
from reward_server.server.wire import OpenRlhfReply, OpenRlhfRequest

_LISTS = tuple(OpenRlhfRequest.model_fields)


def _rows(body: Body) -> list[Any]:
    for name in _LISTS:
        if not isinstance(body.get(name), list) or len(body[name]) != len(body["query"]):
            raise bad_field(
                f"`{name}` must be a list with one entry per query. OpenRLHF needs a label key for `labels`."
            )
    return [
        partial(row_after_prompt, q, p, label, ("query", "prompts"))
        for q, p, label in zip(*(body[n] for n in _LISTS), strict=True)
    ]


async def _reply(batch: Batch) -> bytes:
    metrics = [outcome.result.metrics for outcome in batch.outcomes]
    logs = {name: [own[name] for own in metrics] for name in (metrics[0] if metrics else rewards.metric_names())}
    return json_bytes(OpenRlhfReply(rewards=logs["score"], scores=logs["score"], extra_logs=logs))


_PROMPT = f"<|im_start|>user\n{default_tasks.EXAMPLE.prompt}<|im_end|>\n<|im_start|>assistant\n"
FORM = Form(
    name="OpenRLHF",
    marks=({"query"},),
    deadline_s=170,
    rows=_rows,
    reply=_reply,
    request=OpenRlhfRequest,
    reply_type=OpenRlhfReply,
    example={
        "query": [_PROMPT + default_tasks.EXAMPLE.response],
        "prompts": [_PROMPT],
        "labels": [default_tasks.EXAMPLE.label],
    },
    retries=True,
)
