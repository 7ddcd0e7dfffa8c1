"""Run in verifiers' own environment, with the server's URL in REWARD_SERVER_URL."""

import asyncio

import verifiers.v1 as vf
from verifiers.v1.graph import MessageNode
from verifiers.v1.trace import Trace, TraceTask
from verifiers.v1.types import AssistantMessage, UserMessage

from reward_server.trainers.verifiers import TraceReward


class Data(vf.TaskData):
    rubric: list[str]


class Task(vf.Task[Data]):
    @vf.reward
    async def judged(self, trace):
        return await TraceReward()(trace)


data = Data(prompt="Why rest?", rubric=["sleep", "water"])
messages = [AssistantMessage(content="water"), UserMessage(content="Why rest?"), AssistantMessage(content="sleep")]
nodes = [MessageNode(parent=n - 1 if n else None, message=one, sampled=n == 2) for n, one in enumerate(messages)]
trace = Trace.model_construct(task=TraceTask[Data](type="Task", data=data), nodes=nodes)
asyncio.run(Task(data).score(trace))
assert trace.metrics["reward_server/rubric_score"] == trace.reward
print(trace.reward)
