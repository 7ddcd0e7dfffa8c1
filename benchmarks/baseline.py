"""The usual design, for comparison: a FastAPI handler that makes one `openai` SDK call per rollout.

It borrows this project's parser, prompt and formula, so that only the way of calling the judge differs.
"""

import asyncio
import os
from typing import Any

from fastapi import FastAPI, Request
from openai import AsyncOpenAI

from reward_server import rewards
from reward_server.client._types import Result
from reward_server.core import results
from reward_server.core.failure import ungraded
from reward_server.core.questions import JudgeRequest
from reward_server.core.rows import Reading
from reward_server.core.types import Rollout
from reward_server.engine.config import load
from reward_server.judges.backends.chat.replies import read_verdict

app, setup = FastAPI(), load()
client = AsyncOpenAI(base_url=os.environ["JUDGE_API_BASE"], api_key=os.environ["JUDGE_API_KEY"])
slots = asyncio.Semaphore(setup.judges["default"].max_concurrent)


async def score(row: Any) -> Result:
    rollout = setup.selection().read(row, Reading())
    assert isinstance(rollout, Rollout)
    (case,) = rewards.prepare([rollout])
    if case.answer.gate:
        return ungraded(case).result
    (question,) = case.questions
    assert isinstance(question, JudgeRequest)
    async with slots:
        completion = await client.chat.completions.create(
            model="fake",
            temperature=0,
            messages=[
                {"role": "system", "content": setup.prompts["tm_only"].instructions},
                {"role": "user", "content": question.message()},
            ],
        )
    return results.scored(case, [read_verdict(completion.choices[0].message.content or "", question, "")]).result


@app.post("/reward", response_model=None)
async def reward(request: Request) -> dict[str, Any]:
    return {"results": await asyncio.gather(*map(score, (await request.json())["rollouts"]))}
