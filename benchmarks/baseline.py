"""The usual design, for comparison: a FastAPI handler that makes one `openai` SDK call per rollout.

It borrows this project's parser, prompt and formula, so that only the way of calling the judge differs.
"""

import asyncio
import os
from typing import Any

from fastapi import FastAPI, Request
from openai import AsyncOpenAI

from reward_server import settings
from reward_server.core.rows import RolloutReader
from reward_server.core.types import Rollout
from reward_server.judges.client.exchange import user_message
from reward_server.judges.client.verdicts import read_verdict
from reward_server.rewards import results as reward

app, setup = FastAPI(), settings.load()
client = AsyncOpenAI(base_url=os.environ["JUDGE_API_BASE"], api_key=os.environ["JUDGE_API_KEY"])
slots = asyncio.Semaphore(setup.settings.judge_max_concurrent)


async def score(row: Any) -> dict[str, Any]:
    rollout = RolloutReader().read(row)
    assert isinstance(rollout, Rollout)
    case = reward.prepare(rollout, setup.catalog.get("tm_only"))
    if case.answer.format.gated:
        return reward.gated(case).to_json()
    async with slots:
        completion = await client.chat.completions.create(
            model="fake",
            temperature=0,
            messages=[
                {"role": "system", "content": setup.prompts["tm_only"].instructions},
                {"role": "user", "content": user_message(case.question)},
            ],
        )
    return reward.scored(case, read_verdict(completion.choices[0].message.content or "", case.question)).to_json()


@app.post("/reward", response_model=None)
async def rewards(request: Request) -> dict[str, Any]:
    return {"results": await asyncio.gather(*map(score, (await request.json())["rollouts"]))}
