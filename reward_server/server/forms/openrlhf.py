"""OpenRLHF's `--reward.remote_url`: parallel lists in, parallel lists out."""

from collections.abc import Iterator
from typing import Any

from reward_server.common.encoding import json_bytes
from reward_server.core.types import METRICS
from reward_server.engine.pipeline import Batch
from reward_server.server.errors import bad_field
from reward_server.server.forms.form import EXAMPLE_ANSWER, EXAMPLE_REFERENCE, Body, Form
from reward_server.server.forms.prompt_tail import row_after_prompt
from reward_server.server.schemas import LABEL, NUMBER, array, per_metric, record

_LISTS = ("query", "prompts", "labels")


def _rows(body: Body) -> tuple[int, Iterator[Any]]:
    for name in _LISTS:
        if not isinstance(body.get(name), list) or len(body[name]) != len(body["query"]):
            raise bad_field(
                f"`{name}` must be a list with one entry per query. OpenRLHF needs a label key for `labels`."
            )
    rows = zip(*(body[name] for name in _LISTS), strict=True)
    return len(body["query"]), (row_after_prompt(q, prompt, label, ("query", "prompts")) for q, prompt, label in rows)


async def _reply(batch: Batch, judge: str) -> bytes:
    logs = {name: [outcome.result.metrics[name] for outcome in batch.outcomes] for name in METRICS}
    return json_bytes({"rewards": logs["score"], "scores": logs["score"], "extra_logs": logs})


_PROMPT = "<|im_start|>user\nName the ablations.<|im_end|>\n<|im_start|>assistant\n"
FORM = Form(
    name="OpenRLHF",
    marks=({"query"},),
    deadline_s=170,
    rows=_rows,
    reply=_reply,
    request_schema=record(
        query=array({"description": "The templated prompt plus the response."}),
        prompts=array({"description": "The templated prompt."}),
        labels=array(LABEL),
    ),
    reply_schema=record(rewards=array(NUMBER), scores=array(NUMBER), extra_logs=per_metric(array(NUMBER))),
    example={"query": [_PROMPT + EXAMPLE_ANSWER], "prompts": [_PROMPT], "labels": [EXAMPLE_REFERENCE]},
)
