"""AReaL: `class Workflow(WithoutTimeout, RLVRWorkflow)`, with `reward_fn=RewardFunction()`."""

from typing import Any

from reward_server.trainers._adapter import Adapter

__all__ = ["RewardFunction", "WithoutTimeout"]


class RewardFunction(Adapter):
    """Reads the reference from the data set's row."""

    def __call__(self, prompt: str, completions: str, prompt_ids: Any, completion_ids: Any, /, **row: Any) -> float:
        """Left to itself, AReaL gives this a minute and then a silent 0."""
        return self._score((row, row.get("messages") or prompt, completions))[0].reward


class WithoutTimeout:
    """Put before `RLVRWorkflow`. It waits for the reward, and lets an error be an error."""

    reward_fn: RewardFunction
    tokenizer: Any

    async def _compute_rewards(self, resp: Any, prompt_str: str, task_data: dict[str, Any]) -> float:
        sample = task_data, task_data.get("messages") or prompt_str, self.tokenizer.decode(resp.output_tokens)
        return (await self.reward_fn._score_async(sample))[0].reward
