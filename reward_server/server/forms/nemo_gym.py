"""NeMo Gym's `/verify`: a row with a Responses API exchange in, and the same with its reward out."""

from typing import Any

from reward_server.common.encoding import json_bytes
from reward_server.core.types import EARNED
from reward_server.engine.job import Batch
from reward_server.rewards import default_tasks
from reward_server.server.forms.form import Body, Form
from reward_server.server.wire import VerifyReply, VerifyRequest


def _rows(body: Body) -> list[Any]:
    asked, response = body["responses_create_params"], body["response"]
    asked = asked if isinstance(asked, dict) else {}
    prompt = asked.get("input")
    prompt = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
    if isinstance(prompt, list) and asked.get("instructions"):
        prompt = [{"role": "system", "content": asked["instructions"]}, *prompt]
    output = response.get("output") if isinstance(response, dict) else None
    return [body | {"response": "" if output == [] else output} | ({"prompt": prompt} if prompt else {})]


async def _reply(batch: Batch) -> bytes:
    result, failure = batch.outcomes[0].result, batch.outcomes[0].failure
    # One whose own text made the judge fail is not masked, or breaking the judge would be a way out of a low score.
    is_masked = result.status not in EARNED and not (failure and failure.caused_by_input)
    reason = None if result.status in EARNED else result.reason
    return json_bytes(VerifyReply(reward=result.reward, mask_sample=is_masked, failure_reason=reason).model_dump())


FORM = Form(
    name="NeMo Gym",
    marks=({"responses_create_params", "response"},),
    deadline_s=1800,
    rows=_rows,
    reply=_reply,
    request=VerifyRequest,
    reply_type=VerifyReply,
    example={
        "responses_create_params": {"input": default_tasks.EXAMPLE.prompt},
        "response": {
            "output": [
                {"role": "assistant", "content": [{"type": "output_text", "text": default_tasks.EXAMPLE.response}]}
            ]
        },
        "ground_truth": default_tasks.EXAMPLE.label,
    },
    echoes=True,
)
