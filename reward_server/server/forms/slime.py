"""slime's `--rm-type remote_rm`: one rollout in, a bare number out."""

from typing import Any

from reward_server.common.encoding import json_bytes
from reward_server.engine.pipeline import Batch
from reward_server.server.forms.form import EXAMPLE_ANSWER, EXAMPLE_REFERENCE, Body, Form, labelled_row
from reward_server.server.schemas import LABEL, NUMBER, record


def _rows(body: Body) -> tuple[int, list[Any]]:
    return 1, [labelled_row(body["response"], body["label"])]


async def _reply(batch: Batch, judge: str) -> bytes:
    return json_bytes(batch.outcomes[0].result.reward)


FORM = Form(
    name="slime",
    marks=({"response", "label"},),
    deadline_s=110,
    rows=_rows,
    reply=_reply,
    request_schema=record(response={"description": "The policy's text."}, label=LABEL),
    reply_schema=NUMBER,
    example={"prompt": "Name the ablations.", "response": EXAMPLE_ANSWER, "label": EXAMPLE_REFERENCE},
)
