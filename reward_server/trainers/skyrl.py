"""SkyRL: `register("reward_server", entry_point="reward_server.trainers.skyrl:RewardEnv")`."""

from collections.abc import Mapping
from typing import Any

# SkyRL takes only subclasses of its own.
from skyrl_gym.envs.base_text_env import BaseTextEnv

from reward_server.trainers._adapter import Adapter, named_metrics

__all__ = ["RewardEnv"]


class RewardEnv(BaseTextEnv):  # type: ignore[misc]
    """One turn, graded against the row's `reward_spec.ground_truth`. `env_config` has the adapters' options."""

    def __init__(self, env_config: Mapping[str, Any] | None = None, extras: Mapping[str, Any] | None = None) -> None:
        super().__init__()
        self._adapter, self._row = Adapter(**(env_config or {})), dict(extras or {})
        self._row.setdefault("reward_model", self._row.get("reward_spec"))
        self._prompt: Any = None
        self._metrics: dict[str, float] = {}

    def init(self, prompt: Any) -> tuple[Any, dict[str, Any]]:
        """Keeps a copy of the prompt for the judge, as SkyRL goes on to add to it."""
        self._prompt = list(prompt)
        return prompt, {}

    def step(self, action: str) -> dict[str, Any]:
        """Scores the answer, and ends the episode."""
        (result,) = self._adapter._score((self._row, self._prompt, action))
        self._metrics = named_metrics(result)
        return {"observations": [], "reward": result.reward, "done": True, "metadata": {"status": result.status}}

    def get_metrics(self) -> dict[str, float]:
        return self._metrics
