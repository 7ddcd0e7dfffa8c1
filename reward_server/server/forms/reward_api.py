"""verl forks with `reward_model.reward_api`: one rollout in, its flat metrics out."""

from typing import Any

from reward_server.common.encoding import json_bytes
from reward_server.engine.job import Batch
from reward_server.rewards import default_tasks
from reward_server.server.forms.form import Body, Form, labelled_row
from reward_server.server.forms.prompt_tail import row_after_prompt
from reward_server.server.wire import ForkRequest, Metrics


def _rows(body: Body) -> list[Any]:
    prompt = body.get("prompt_str") or ""
    if body.get("response_str") is not None:
        return [labelled_row(body["response_str"], body, prompt)]
    return [row_after_prompt(body.get("solution_str"), prompt, body, ("solution_str", "prompt_str"))]


async def _reply(batch: Batch) -> bytes:
    return json_bytes(batch.outcomes[0].result.metrics)


FORM = Form(
    name="verl forks",
    marks=({"response_str"}, {"solution_str"}),
    deadline_s=280,
    rows=_rows,
    reply=_reply,
    request=ForkRequest,
    reply_type=Metrics,
    example={
        "data_source": "first_try",
        "response_str": default_tasks.EXAMPLE.response,
        "extra_info": default_tasks.EXAMPLE.label,
    },
)
