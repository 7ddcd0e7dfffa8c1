"""verl forks with `reward_model.reward_api`: one rollout in, its flat metrics out."""

from typing import Any

from reward_server.common.encoding import json_bytes
from reward_server.engine.pipeline import Batch
from reward_server.server.forms.form import EXAMPLE_ANSWER, EXAMPLE_REFERENCE, Body, Form
from reward_server.server.forms.prompt_tail import row_after_prompt
from reward_server.server.schemas import NUMBER, per_metric


def _rows(body: Body) -> tuple[int, list[Any]]:
    if body.get("response_str") is not None:
        return 1, [body | {"response": body["response_str"]}]
    prompt = body.get("prompt_str") or ""
    return 1, [row_after_prompt(body.get("solution_str"), prompt, body, ("solution_str", "prompt_str"))]


async def _reply(batch: Batch, judge: str) -> bytes:
    return json_bytes(batch.outcomes[0].result.metrics)


FORM = Form(
    name="verl forks",
    marks=({"response_str"}, {"solution_str"}),
    deadline_s=280,
    rows=_rows,
    reply=_reply,
    request_schema={"type": "object", "anyOf": [{"required": ["response_str"]}, {"required": ["solution_str"]}]},
    reply_schema=per_metric(NUMBER),
    example={"data_source": "abforge_task1", "response_str": EXAMPLE_ANSWER, "extra_info": EXAMPLE_REFERENCE},
)
