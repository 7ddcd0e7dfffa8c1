"""The batch form: `{"rollouts": […]}` in, a reward and its explanation per rollout out."""

from typing import Any

from reward_server.common.encoding import json_bytes
from reward_server.common.errors import quoted, suggestion
from reward_server.common.tasks import paced
from reward_server.core.fields import kind_of
from reward_server.core.types import Status
from reward_server.engine.pipeline import Batch
from reward_server.server import options
from reward_server.server.errors import bad_field
from reward_server.server.forms.form import EXAMPLE_ANSWER, EXAMPLE_REFERENCE, Body, Form
from reward_server.server.schemas import NUMBER, TEXT, TEXT_OR_NULL, array, per_metric, record

_KEYS = ("rollouts", *options.NAMES)


def _rows(body: Body) -> tuple[int, list[Any]]:
    for key in body:
        if key not in _KEYS:
            raise bad_field(f"The key {quoted(key)} is not one of {', '.join(_KEYS)}{suggestion(key, _KEYS)}")
    if not isinstance(rows := body["rollouts"], list):
        raise bad_field(f"`rollouts` is {kind_of(rows)}; send a list of objects.")
    return len(rows), rows


async def _reply(batch: Batch, judge: str) -> bytes:
    rewards = [outcome.result.reward for outcome in batch.outcomes]
    head = json_bytes({"status": batch.status, "reason": batch.outage, "judge": judge, "rewards": rewards})
    # Result by result, since encoding a large batch at once would stall every other request.
    results = [json_bytes(outcome.result.to_json()) async for outcome in paced(batch.outcomes)]
    return b'%s,"results":[%s]}' % (head[:-1], b",".join(results))


_NAME = {"type": ["string", "integer", "null"]}
_ROLLOUT = {
    "description": "A rollout that cannot be used keeps its slot, with the status `invalid`.",
    "properties": {
        "response": {"description": "Text, or chat messages of which the last assistant message counts."},
        "focuses": {"description": "Task 1: strings, {focus, weight} objects, or markup."},
        "rubric": {"description": "Task 2: strings, {criterion, weight or level} objects, or markup."},
        "paper_context": {"description": "The paper, as text."},
        "goal": {"description": "Task 2: what the plan is for."},
        "id": {"description": "A string or an integer, echoed back."},
        "group": {"description": "A string or an integer, echoed back."},
        "task": {"description": "task1 or task2, for a rollout that has both references."},
        "split": {"description": "`train` by default."},
    },
}
_ITEM = record(text=TEXT, weight=NUMBER, grade=NUMBER, bullet={"type": ["integer", "null"]}, reason=TEXT)
_RESULT = record(
    id=_NAME,
    group=_NAME,
    status={"enum": list(Status)},
    reason=TEXT,
    detail=TEXT_OR_NULL,
    reward=NUMBER,
    profile=TEXT_OR_NULL,
    prompt=TEXT_OR_NULL,
    metrics=per_metric(NUMBER),
    items=array(_ITEM),
)

FORM = Form(
    name="batch",
    marks=({"rollouts"},),
    deadline_s=1800,
    rows=_rows,
    reply=_reply,
    request_schema={
        "type": "object",
        "properties": {"rollouts": array(_ROLLOUT), **options.Options.model_json_schema()["properties"]},
        "required": ["rollouts"],
        "additionalProperties": False,
    },
    reply_schema=record(
        status={"enum": ["ok", "degraded", "zeroed"]},
        reason=TEXT_OR_NULL,
        judge=TEXT,
        rewards=array(NUMBER),
        results=array(_RESULT),
    ),
    example={"run": "first-try", "step": 1, "rollouts": [{"id": "a", "response": EXAMPLE_ANSWER, **EXAMPLE_REFERENCE}]},
)
