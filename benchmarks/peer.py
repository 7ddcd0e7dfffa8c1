"""Grades a rubric step from standard input with autorubric, in its own environment, and prints the seconds."""

import asyncio
import json
import os
import sys
import time
from typing import Any

from autorubric import LLMConfig, Rubric
from autorubric.graders import CriterionGrader

from reward_server.common.files import raise_open_file_limit


async def grade(rollouts: list[dict[str, Any]], calls: str) -> float:
    address, key = os.environ["JUDGE_API_BASE"], os.environ["JUDGE_API_KEY"]
    config = LLMConfig(model="openai/fake", api_base=address, api_key=key, max_parallel_requests=512, timeout=300)
    grader = CriterionGrader(judge_model_config=config, llm_calls=calls)

    async def one(row: dict[str, Any]) -> None:
        rubric = Rubric.from_dict([{"requirement": text, "weight": 1} for text in row["rubric"]])
        report = await rubric.grade(row["response"], grader, json.dumps(row["prompt"]))
        if report.error or any(criterion.error for criterion in report.report):
            sys.exit("A grade failed, so the figures would mean nothing.")

    await one(rollouts[0])
    started = time.perf_counter()
    await asyncio.gather(*map(one, rollouts))
    return time.perf_counter() - started


if __name__ == "__main__":
    raise_open_file_limit()
    print(asyncio.run(grade(json.load(sys.stdin), sys.argv[1])))
