"""verifiers and prime-rl: `return await TraceReward()(trace)` in a task's `@vf.reward` method."""

from typing import Any

from reward_server.trainers._adapter import Adapter, named_metrics

__all__ = ["TraceReward"]


class TraceReward(Adapter):
    """Reads the reference from the fields of the task's data."""

    async def __call__(self, trace: Any) -> float:
        """The metrics go to the trace, as verifiers would count each key of a returned mapping as a reward."""
        nodes = trace.branches[-1].nodes if trace.branches else []
        start = next((index for index, node in enumerate(nodes) if node.sampled), len(nodes))
        messages = [node.message.model_dump(mode="json", exclude_none=True) for node in nodes]
        row = trace.task.data.model_dump(mode="json", exclude_none=True)
        (result,) = await self._score_async((row, messages[:start], messages[start:]))
        trace.record_metrics(named_metrics(result))
        return result.reward
